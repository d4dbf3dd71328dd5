# Prints the folder of a model, as a command would find it. The tests run it as a second process.
add_executable(find-model find_model_main.cpp)
target_include_directories(find-model PRIVATE "${PROJECT_SOURCE_DIR}/cli/src")
target_link_libraries(find-model PRIVATE troupe_progress Troupe::train_local)
set_target_properties(find-model PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

troupe_test(hub
  SOURCES cache_test.cpp download_bar_test.cpp fake_hub.cpp faults_test.cpp key_suggestions_test.cpp
          settings_test.cpp
  LIBRARIES test_main troupe_progress Troupe::train_local OpenSSL::Crypto Threads::Threads fmt::fmt)
target_include_directories(hub-test PRIVATE "${PROJECT_SOURCE_DIR}/cli/src" "${PROJECT_SOURCE_DIR}/train/src")
target_compile_definitions(hub-test PRIVATE FIND_MODEL="$<TARGET_FILE:find-model>")
add_dependencies(hub-test find-model)
troupe_full_disk_test(hub)
