# The programs behind tests/system/engine. They are C so that the sanitizers see every call.
add_executable(driver driver.c arguments.c allocations.c)
target_link_libraries(driver PRIVATE objlane_internal)
foreach(function malloc calloc realloc reallocarray strdup strndup aligned_alloc posix_memalign
                 mmap64 pthread_create curl_easy_init curl_multi_init curl_slist_append)
  target_link_options(driver PRIVATE -Wl,--wrap=${function})
endforeach()

add_executable(stress stress.c)
target_link_libraries(stress PRIVATE objlane Threads::Threads)

add_executable(sign sign.c)
target_link_libraries(sign PRIVATE objlane_internal)
