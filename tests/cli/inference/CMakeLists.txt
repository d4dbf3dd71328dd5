troupe_test(inference-commands
  SOURCES ../cluster/site.cpp generate_test.cpp serve_test.cpp
  LIBRARIES test_main tiny_chat_model troupe_job_files)
target_compile_definitions(inference-commands-test PRIVATE TROUPE_COMMAND="$<TARGET_FILE:troupe_launcher>")
add_dependencies(inference-commands-test troupe_cli)
