# troupe_library(<name> <source>...)
#
# Defines the static library troupe_<name>, known to users as Troupe::<name>, and installs it with
# the calling folder's public headers.
function(troupe_library name)
  add_library(troupe_${name} STATIC ${ARGN})
  add_library(Troupe::${name} ALIAS troupe_${name})
  set_target_properties(troupe_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(troupe_${name} PUBLIC cxx_std_20)
  target_include_directories(troupe_${name} PUBLIC
    "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
    "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  install(TARGETS troupe_${name} EXPORT TroupeTargets)
  install(DIRECTORY include/ TYPE INCLUDE)
endfunction()

# troupe_private_library(<name> <source>...)
#
# The same for a library that only Troupe's own code uses. Its headers are not installed.
function(troupe_private_library name)
  add_library(troupe_${name} STATIC ${ARGN})
  set_target_properties(troupe_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(troupe_${name} PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
  install(TARGETS troupe_${name} EXPORT TroupeTargets)
endfunction()

# troupe_optimize_for_compile_time(<target>...)
#
# For code that runs once per command or step, such as reading arguments. -Og compiles in 0.6 of -O2's time.
function(troupe_optimize_for_compile_time)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)
  endforeach()
endfunction()

# troupe_test(<name> SOURCES <file>... LIBRARIES <target>...)
#
# Builds the Catch2 program tests/<name>-test and registers it with CTest. Link test_main for a
# plain main(), or cluster_test_main when the tests start workers.
function(troupe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name}-test ${arg_SOURCES})
  target_link_libraries(${name}-test PRIVATE ${arg_LIBRARIES})
  set_target_properties(${name}-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  add_test(NAME ${name} COMMAND ${name}-test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endfunction()

# For a test that takes minutes. It starts first, so that it does not run alone at the end.
function(troupe_long_test name)
  set_tests_properties(${name} PROPERTIES COST 1000 TIMEOUT 1500)
endfunction()

# troupe_register_files(<target> <folder> <suffix> <namespace> <registry>)
#
# Lets the files of a folder register themselves. Each NAME.cpp or NAME.cu there defines
# `void add_NAME_<suffix>(<registry>&)`. This writes the header all_<suffix>.hpp, whose `add_all_<suffix>` calls
# them all, and sets `registered_files` to their paths. A static initialiser would not do, because a linker
# drops the files of a library that nothing refers to.
function(troupe_register_files target folder suffix namespace registry)
  file(GLOB files CONFIGURE_DEPENDS "${folder}/*.cpp" "${folder}/*.cu")
  foreach(file IN LISTS files)
    cmake_path(GET file STEM stem)
    string(APPEND declarations "void add_${stem}_${suffix}(${registry}&);\n")
    string(APPEND calls "  add_${stem}_${suffix}(registry);\n")
  endforeach()
  file(CONFIGURE OUTPUT "generated/all_${suffix}.hpp" @ONLY CONTENT [[
#pragma once

namespace @namespace@ {

@declarations@
inline void add_all_@suffix@(@registry@& registry) {
@calls@}

}  // namespace @namespace@
]])
  target_include_directories(${target} SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
  set(registered_files ${files} PARENT_SCOPE)
endfunction()
