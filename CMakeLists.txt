cmake_minimum_required(VERSION 3.22)
project(spillway VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Runs a language model larger than the GPU's memory")

option(SPILLWAY_CUDA "Use CUDA when it is found" ON)
option(SPILLWAY_TESTS "Build the tests" OFF)
option(SPILLWAY_WERROR "Treat warnings as errors" OFF)
set(SPILLWAY_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

# The program and its plugins, without the tests.
add_custom_target(program)

add_subdirectory(sdk)
spillway_add_folders(core)
spillway_add_folders(plugins)
spillway_add_folders(apps)
include(cmake/Packaging.cmake)

if(SPILLWAY_TESTS)
  enable_testing()
  add_subdirectory(tests)
  spillway_add_folders(bench)
endif()
