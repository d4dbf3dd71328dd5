# Finding and decoding files needs neither a cluster nor Arrow.
troupe_library(dataset_files src/files.cpp src/text.cpp)
target_link_libraries(troupe_dataset_files PUBLIC Troupe::errors)
