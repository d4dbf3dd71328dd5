# Finding and decoding files needs neither a cluster nor Arrow.
troupe_library(dataset_files src/files.cpp src/text.cpp)
target_link_libraries(troupe_dataset_files PUBLIC Troupe::errors)

include(TroupeArrow)
if(NOT TROUPE_ARROW_FOUND)
  message(FATAL_ERROR "Apache Arrow was not found. Run scripts/deps, or install Arrow C++ with Parquet.")
endif()

troupe_library(datasets src/block.cpp src/sequences.cpp src/tokens.cpp)
target_link_libraries(troupe_datasets PUBLIC Troupe::troupe Troupe::dataset_files Arrow::arrow_shared PRIVATE fmt::fmt)
