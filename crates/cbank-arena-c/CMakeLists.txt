# Builds the library with cargo, and installs it as the package `cbank`.
cmake_minimum_required(VERSION 3.22)

# The crate pins cbank-arena to its own version.
file(STRINGS Cargo.toml CBANK_VERSION REGEX "version = \"=")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" CBANK_VERSION "${CBANK_VERSION}")
# C is enabled only so that GNUInstallDirs knows the platform.
project(
  cbank
  VERSION ${CBANK_VERSION}
  LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_program(CARGO cargo REQUIRED)
set(CBANK_CARGO_TARGET_DIR
    "${PROJECT_BINARY_DIR}/cargo"
    CACHE PATH "Where cargo builds")
if(CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(CBANK_PROFILE dev)
  set(CBANK_BUILT "${CBANK_CARGO_TARGET_DIR}/debug")
else()
  set(CBANK_PROFILE release)
  set(CBANK_BUILT "${CBANK_CARGO_TARGET_DIR}/release")
endif()

add_custom_target(
  cbank_arena_c ALL
  COMMAND "${CARGO}" build --locked --package cbank-arena-c --profile
          ${CBANK_PROFILE} --target-dir "${CBANK_CARGO_TARGET_DIR}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building cbank's arena with cargo"
  USES_TERMINAL VERBATIM)

set(CBANK_PACKAGE_DIR "${CMAKE_INSTALL_LIBDIR}/cmake/cbank")
configure_package_config_file(
  cmake/cbank-config.cmake.in cbank-config.cmake
  INSTALL_DESTINATION "${CBANK_PACKAGE_DIR}"
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(cbank-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)

# In the repository this header is a link into the Rust crate.
get_filename_component(CBANK_VIEW_HEADER include/cbank/view.cuh REALPATH)
install(FILES include/cbank/arena.cuh include/cbank/arena.h
              "${CBANK_VIEW_HEADER}"
        DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/cbank")
install(FILES "${CBANK_BUILT}/libcbank_arena_c.a"
        DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES "${PROJECT_BINARY_DIR}/cbank-config.cmake"
              "${PROJECT_BINARY_DIR}/cbank-config-version.cmake"
        DESTINATION "${CBANK_PACKAGE_DIR}")
