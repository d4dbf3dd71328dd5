troupe_test(fuzz
  SOURCES frames.cpp handshake.cpp manifest.cpp replay_test.cpp safetensors.cpp split.cpp tokenizer.cpp
  LIBRARIES test_main Troupe::troupe Troupe::train_local Troupe::dataset_files)
foreach(library IN ITEMS runtime actors train)
  target_include_directories(fuzz-test PRIVATE "${PROJECT_SOURCE_DIR}/${library}/src")
endforeach()
target_compile_definitions(fuzz-test PRIVATE FUZZ_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/inputs")
target_compile_options(fuzz-test PRIVATE -O0)
set_target_properties(fuzz-test PROPERTIES UNITY_BUILD ON)
