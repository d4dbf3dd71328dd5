troupe_test(dataset-files SOURCES text_test.cpp LIBRARIES test_main Troupe::dataset_files)
