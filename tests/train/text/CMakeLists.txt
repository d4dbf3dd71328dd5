troupe_test(train-text
  SOURCES chat_test.cpp tokenizer_test.cpp
  LIBRARIES test_main tiny_run Troupe::train_local Troupe::dataset_files)
