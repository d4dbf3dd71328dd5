add_library(job_greeting SHARED greeting.cpp)
add_executable(job_program job_program.cpp)
target_link_libraries(job_program PRIVATE job_greeting Troupe::troupe)
set_target_properties(job_program PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests" BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
foreach(program IN ITEMS memory_program trouble_program)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE Troupe::troupe)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
endforeach()
target_compile_options(trouble_program PRIVATE -g1)  # Its stacks are read.

troupe_test(jobs
  SOURCES cluster_commands_test.cpp disk_test.cpp head_restart_test.cpp http_test.cpp https_test.cpp
          job_files_test.cpp job_options_test.cpp jobs_test.cpp
          memory_limit_test.cpp require_tls_test.cpp site.cpp
          state_commands_test.cpp waiting_commands_test.cpp
  LIBRARIES test_main troupe_job_files)
troupe_long_test(jobs)
target_compile_definitions(jobs-test PRIVATE
  TROUPE_COMMAND="$<TARGET_FILE:troupe_launcher>"
  FIRST_PROGRAM="$<TARGET_FILE:first_program>"
  JOB_PROGRAM="$<TARGET_FILE:job_program>"
  KEY_VALUE_PROGRAM="$<TARGET_FILE:key_value>"
  MEMORY_PROGRAM="$<TARGET_FILE:memory_program>"
  JOB_LIBRARY="$<TARGET_FILE:job_greeting>")
add_dependencies(jobs-test troupe_cli first_program job_program key_value memory_program)
troupe_full_disk_test(jobs)

troupe_test(operations
  SOURCES autoscaler_test.cpp job_queue_test.cpp monitoring_test.cpp scaling_plan_test.cpp site.cpp
  LIBRARIES test_main troupe_scaling)
troupe_long_test(operations)
target_compile_definitions(operations-test PRIVATE
  TROUPE_COMMAND="$<TARGET_FILE:troupe_launcher>"
  TROUBLE_PROGRAM="$<TARGET_FILE:trouble_program>"
  LOCAL_PROVIDER="${PROJECT_SOURCE_DIR}/deploy/local-provider"
  STAND_IN_FOLDER="${PROJECT_BINARY_DIR}/tests/stand-ins")
add_dependencies(operations-test stand_in_nvml troupe_cli trouble_program)
