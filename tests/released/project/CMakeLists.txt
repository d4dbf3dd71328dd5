# Builds a release's examples against an installed Troupe, for scripts/check-compatibility. RELEASED names
# the release's sources. The examples' own CMakeLists.txt says what each must print.
cmake_minimum_required(VERSION 3.25)
project(Released LANGUAGES CXX)

find_package(Troupe 0.1 REQUIRED)

foreach(program IN ITEMS ledger positions)
  add_executable(${program} ../${program}.cpp)
endforeach()
target_link_libraries(ledger PRIVATE Troupe::troupe)
target_link_libraries(positions PRIVATE Troupe::datasets)

# One file includes every header that the release installs.
file(GLOB_RECURSE headers "${RELEASED}/*.hpp")
list(FILTER headers INCLUDE REGEX "/include/troupe/")
list(TRANSFORM headers REPLACE ".*/include/(troupe/.*)" "#include <\\1>\n")
list(JOIN headers "" headers)
file(CONFIGURE OUTPUT headers.cpp CONTENT "@headers@" @ONLY)
add_library(headers OBJECT "${PROJECT_BINARY_DIR}/headers.cpp")
target_link_libraries(headers PRIVATE Troupe::train)

# What the examples expect of the project around them.
add_executable(troupe_cli IMPORTED)
set_target_properties(troupe_cli PROPERTIES IMPORTED_LOCATION "${CMAKE_PREFIX_PATH}/bin/troupe")
set(PROJECT_SOURCE_DIR "${RELEASED}")

enable_testing()
add_subdirectory("${RELEASED}/examples" examples-build)
