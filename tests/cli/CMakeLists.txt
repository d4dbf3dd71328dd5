troupe_test(cli
  SOURCES data_commands_test.cpp rlhf_command_test.cpp training_commands_test.cpp
  LIBRARIES test_main troupe_progress Troupe::dataset_files fmt::fmt)
target_include_directories(cli-test PRIVATE "${PROJECT_SOURCE_DIR}/cli/src")
target_compile_definitions(cli-test PRIVATE TROUPE_COMMAND="$<TARGET_FILE:troupe_launcher>")
add_dependencies(cli-test troupe_cli)
add_subdirectory(cluster)
add_subdirectory(inference)

add_test(NAME docs COMMAND python3 "${PROJECT_SOURCE_DIR}/scripts/check_docs.py" "$<TARGET_FILE:troupe_launcher>")
add_test(NAME docs-check COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/docs_check_test.py" "$<TARGET_FILE:troupe_launcher>")
