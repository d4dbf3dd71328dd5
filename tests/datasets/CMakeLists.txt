troupe_test(dataset-files SOURCES text_test.cpp LIBRARIES test_main Troupe::dataset_files)
find_package(nlohmann_json 3 REQUIRED)
troupe_test(datasets
  SOURCES formats_test.cpp inputs_test.cpp join_test.cpp operators_test.cpp ordering_test.cpp rows.cpp split_test.cpp steps_test.cpp
          take_test.cpp tokens_test.cpp values_test.cpp write_test.cpp
  LIBRARIES cluster_test_main Troupe::datasets Parquet::parquet_shared fmt::fmt nlohmann_json::nlohmann_json)
target_include_directories(datasets-test PRIVATE "${PROJECT_SOURCE_DIR}/datasets/src")
