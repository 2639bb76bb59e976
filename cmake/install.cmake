# The header, the library, and the files that let pkg-config and CMake find them. Everything is
# found by relative paths, so an installed tree can be moved. cli/ installs the program.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(NOT DEFINED CMAKE_INSTALL_RPATH)
  set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
endif()

add_library(objlane::objlane ALIAS objlane)
install(TARGETS objlane EXPORT objlane INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/objlane.h TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/objlane)
install(EXPORT objlane NAMESPACE objlane:: FILE objlaneConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(objlaneConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/objlaneConfigVersion.cmake DESTINATION ${package_folder})

configure_file(cmake/objlane.pc.in objlane.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/objlane.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
