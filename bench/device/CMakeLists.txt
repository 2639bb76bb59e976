# The bare peers call the driver through the library's declarations of it, and none of its code.
add_executable(bench_device device.c)
target_include_directories(bench_device PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_device PRIVATE bench_common objlane)
add_dependencies(bench_programs bench_device)

add_executable(bench_device_checksum checksum.c)
target_link_libraries(bench_device_checksum PRIVATE bench_common objlane)
add_dependencies(bench_programs bench_device_checksum)

# The cuBLAS example times itself.
add_dependencies(bench_programs examples)
