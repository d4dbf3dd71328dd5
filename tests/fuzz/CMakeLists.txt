find_package(nlohmann_json 3 REQUIRED)
troupe_test(fuzz
  SOURCES chat.cpp config.cpp expression.cpp footer.cpp frames.cpp handshake.cpp manifest.cpp model.cpp
          position.cpp replay_test.cpp rows.cpp safetensors.cpp split.cpp tokenizer.cpp
  LIBRARIES test_main troupe_internals Troupe::datasets Troupe::train_local nlohmann_json::nlohmann_json)
foreach(library IN ITEMS datasets train)
  target_include_directories(fuzz-test PRIVATE "${PROJECT_SOURCE_DIR}/${library}/src")
endforeach()
target_compile_definitions(fuzz-test PRIVATE FUZZ_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/inputs")
