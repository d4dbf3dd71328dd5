troupe_test(dataset-files SOURCES text_test.cpp LIBRARIES test_main Troupe::dataset_files)
troupe_test(datasets
  SOURCES formats_test.cpp inputs_test.cpp operators_test.cpp rows.cpp split_test.cpp take_test.cpp tokens_test.cpp
  LIBRARIES cluster_test_main Troupe::datasets fmt::fmt)
target_include_directories(datasets-test PRIVATE "${PROJECT_SOURCE_DIR}/datasets/src")
