troupe_test(dataset-files SOURCES text_test.cpp LIBRARIES test_main Troupe::dataset_files)
troupe_test(datasets
  SOURCES formats_test.cpp inputs_test.cpp operators_test.cpp rows.cpp split_test.cpp take_test.cpp tokens_test.cpp
  LIBRARIES cluster_test_main Troupe::datasets fmt::fmt)
set_target_properties(datasets-test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(datasets-test PRIVATE -O0)
target_include_directories(datasets-test PRIVATE "${PROJECT_SOURCE_DIR}/datasets/src")
