# The program through which tests/system/tensors make the C calls.
add_executable(tensors_driver driver.c)
target_link_libraries(tensors_driver PRIVATE objlane_internal)
