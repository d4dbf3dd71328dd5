find_package(nlohmann_json REQUIRED)

# Real clusters, through the public interface.
troupe_test(cluster
  SOURCES harness.cpp actor_test.cpp crash_test.cpp lifetime_test.cpp object_test.cpp placement_test.cpp
          cleaner_test.cpp head_restart_test.cpp head_state_test.cpp memory_test.cpp reset_test.cpp sharing_test.cpp
          standalone_test.cpp stream_test.cpp task_test.cpp wait_test.cpp
          encryption_test.cpp idle_link_test.cpp tcp_relay.cpp direct_test.cpp restart_test.cpp async_test.cpp
  LIBRARIES cluster_test_main nlohmann_json::nlohmann_json SQLite::SQLite3)
troupe_long_test(cluster)
troupe_test(actors
  SOURCES journal_test.cpp link_test.cpp logic_test.cpp memory_logic_test.cpp relay_test.cpp scheduling_test.cpp
          timed_cluster.cpp wait_queue_test.cpp direct_routes_test.cpp restart_logic_test.cpp
  LIBRARIES test_main Troupe::troupe)

add_library(other-library SHARED other_library.cpp)
add_executable(other-program other_program.cpp)
add_executable(full-disk full_disk.cpp)
add_executable(partition-program partition_program.cpp)
target_link_libraries(other-program PRIVATE other-library)
add_dependencies(cluster-test other-program)

foreach(target cluster-test actors-test other-library other-program full-disk partition-program)
  target_link_libraries(${target} PRIVATE troupe_internals)
  set_target_properties(${target} PROPERTIES
    BUILD_RPATH_USE_ORIGIN ON
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests"
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
endforeach()

add_test(NAME full-disk COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/full_disk.sh" $<TARGET_FILE:full-disk>)
set_tests_properties(full-disk PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 60)

troupe_full_disk_test(cluster)

add_test(NAME cluster-own-network
  COMMAND "${PROJECT_SOURCE_DIR}/tests/support/with_own_network.sh" $<TARGET_FILE:cluster-test> "[own-network]")
set_tests_properties(cluster-own-network PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
