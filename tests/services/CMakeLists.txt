# What long-lived actors need: their own types, durable state, timers, moves, groups and topics.
troupe_test(services
  SOURCES ../actors/harness.cpp deadlock_test.cpp durable_test.cpp group_test.cpp key_value_test.cpp lifecycle_test.cpp
          monitoring_logic_test.cpp monitoring_test.cpp
          schema_test.cpp state_file_test.cpp topic_test.cpp types_test.cpp upgrade_test.cpp
  LIBRARIES cluster_test_main troupe_internals SQLite::SQLite3)
target_include_directories(services-test PRIVATE "${PROJECT_SOURCE_DIR}/examples")
troupe_long_test(services)
troupe_full_disk_test(services)

add_executable(older-build older_build.cpp)
target_link_libraries(older-build PRIVATE Troupe::troupe)
set_target_properties(older-build PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
add_dependencies(services-test older-build)
