troupe_test(limits
  SOURCES cap.cpp cluster_limits_test.cpp data_limits_test.cpp file_limits_test.cpp training_limits_test.cpp
          upload_limits_test.cpp
  LIBRARIES cluster_test_main troupe_internals Troupe::train troupe_job_files)
foreach(library IN ITEMS datasets train)
  target_include_directories(limits-test PRIVATE "${PROJECT_SOURCE_DIR}/${library}/src")
endforeach()

# Limits as a program meets them.
troupe_test(limits-api
  SOURCES ../train/hub/fake_hub.cpp api_code.cpp cap.cpp folder_limits_test.cpp hub_limits_test.cpp
          inference_limits_test.cpp runtime_limits_test.cpp trainer_limits_test.cpp
  LIBRARIES cluster_test_main tiny_chat_model troupe_internals Troupe::cuda Troupe::train OpenSSL::Crypto fmt::fmt)
target_include_directories(limits-api-test PRIVATE "${PROJECT_SOURCE_DIR}/train/src")

add_executable(crowded_program crowded_program.cpp)
target_link_libraries(crowded_program PRIVATE Threads::Threads)
set_target_properties(crowded_program PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

# Limits as a user of the `troupe` command meets them.
troupe_test(limits-commands
  SOURCES ../cli/cluster/site.cpp cap.cpp command_limits_test.cpp
  LIBRARIES test_main tiny_chat_model troupe_job_files)
target_compile_definitions(limits-commands-test PRIVATE
  TROUPE_COMMAND="$<TARGET_FILE:troupe_launcher>"
  CROWDED_PROGRAM="$<TARGET_FILE:crowded_program>")
add_dependencies(limits-commands-test crowded_program troupe_cli)
