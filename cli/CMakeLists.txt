# The objlane command, on the public interface only.
pkg_check_modules(CLI_DEPS REQUIRED IMPORTED_TARGET jansson libcrypto libisal)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(objlane_cli ${sources})
target_link_libraries(objlane_cli PRIVATE objlane PkgConfig::CLI_DEPS Threads::Threads)
set_target_properties(objlane_cli PROPERTIES
  OUTPUT_NAME objlane
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS objlane_cli RUNTIME)
