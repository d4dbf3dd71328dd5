find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

target_sources(troupe_train_local PRIVATE merges.cpp pipeline.cpp tokenizer.cpp word_splitter.cpp)
target_link_libraries(troupe_train_local PRIVATE "${PCRE2_LIBRARY}")
