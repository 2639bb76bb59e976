# The native part of the Python package, which looks for it beside libobjlane.
add_library(objlane-python MODULE relay.c)
target_include_directories(objlane-python PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(objlane-python PRIVATE Threads::Threads)
set_target_properties(objlane-python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(objlane objlane-python)
install(TARGETS objlane-python LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
