find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

target_sources(troupe_train_local PRIVATE
  added_tokens.cpp bpe_model.cpp detokenizer.cpp merges.cpp normalizer.cpp pipeline.cpp tokenizer.cpp unicode.cpp
  word_splitter.cpp)
target_link_libraries(troupe_train_local PRIVATE "${PCRE2_LIBRARY}" "${UTF8PROC_LIBRARY}")
