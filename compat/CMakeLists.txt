include(GNUInstallDirs)

add_library(cuobjclientwrapper STATIC cuobjclient_wrapper.c)
target_include_directories(cuobjclientwrapper PUBLIC .)
target_link_libraries(cuobjclientwrapper PUBLIC objlane Threads::Threads)
set_target_properties(cuobjclientwrapper PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

install(TARGETS cuobjclientwrapper ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES cuobjclient_wrapper.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/objlane)
