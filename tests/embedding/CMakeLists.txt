# Troupe as a guest in someone else's process.
troupe_test(embedding
  SOURCES ../actors/harness.cpp guest_test.cpp host_test.cpp service_test.cpp shutdown_test.cpp
          workers_test.cpp
  LIBRARIES cluster_test_main troupe_internals)

# Two releases of one program, each in a folder with its own library.
add_library(deployed-main OBJECT deployed_program.cpp)
target_link_libraries(deployed-main PUBLIC Troupe::troupe)
foreach(release old new)
  add_library(deployed-library-${release} SHARED release.cpp)
  add_executable(deployed-${release} release.cpp)
  target_compile_definitions(deployed-library-${release} PRIVATE RELEASE="${release}" RELEASE_OF=library_release)
  target_compile_definitions(deployed-${release} PRIVATE RELEASE="${release}" RELEASE_OF=program_release)
  target_link_libraries(deployed-${release} PRIVATE deployed-main deployed-library-${release})
  set_target_properties(deployed-${release} deployed-library-${release} PROPERTIES
    OUTPUT_NAME deployed
    BUILD_RPATH_USE_ORIGIN ON
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/${release}"
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/${release}")
endforeach()

# A plugin that uses Troupe, and a host that knows nothing of it.
add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE Troupe::troupe)
add_executable(plugin-host plugin_host.cpp)
set_target_properties(plugin plugin-host PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests"
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

add_dependencies(embedding-test deployed-old deployed-new plugin plugin-host service)
