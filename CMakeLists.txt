cmake_minimum_required(VERSION 3.25)
project(Troupe VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "An actor-based distributed task runtime with sharded training")

option(TROUPE_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(TROUPE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(GNUInstallDirs)
include(TroupeToolchain)
include(TroupeFunctions)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

add_subdirectory(runtime)
add_subdirectory(compute)
add_subdirectory(gpu)
add_subdirectory(actors)
add_subdirectory(datasets)
add_subdirectory(train)
add_subdirectory(cli)

include(TroupePackage)

if(TROUPE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
