target_sources(troupe_trainer PRIVATE corpus.cpp examples.cpp row_reader.cpp text_rows.cpp)
