troupe_test(dataset-files SOURCES text_test.cpp LIBRARIES test_main Troupe::dataset_files)
troupe_test(datasets SOURCES tokens_test.cpp LIBRARIES cluster_test_main Troupe::datasets)
