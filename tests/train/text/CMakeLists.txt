troupe_test(train-text
  SOURCES chat_test.cpp tokenizer_test.cpp
  LIBRARIES test_main tiny_run Troupe::train_local Troupe::dataset_files)

troupe_test(train-rows
  SOURCES corpus_test.cpp
  LIBRARIES cluster_test_main tiny_run Troupe::trainer)
target_compile_definitions(train-rows-test PRIVATE SAMPLE_ROWS="${CMAKE_CURRENT_SOURCE_DIR}/rows")
