find_package(nlohmann_json REQUIRED)
set(private_headers "${PROJECT_SOURCE_DIR}/runtime/src" "${PROJECT_SOURCE_DIR}/actors/src")

add_executable(other-program other_program.cpp)
target_link_libraries(other-program PRIVATE Troupe::troupe)
set_target_properties(other-program PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

# Real clusters, through the public interface.
troupe_test(cluster
  SOURCES harness.cpp actor_test.cpp crash_test.cpp lifetime_test.cpp object_test.cpp placement_test.cpp
          stream_test.cpp task_test.cpp
  LIBRARIES cluster_test_main nlohmann_json::nlohmann_json)
target_include_directories(cluster-test PRIVATE ${private_headers})
add_dependencies(cluster-test other-program)

foreach(target cluster-test other-program)
  target_compile_options(${target} PRIVATE -O0)  # They spend their time waiting, and build far sooner so.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
endforeach()
