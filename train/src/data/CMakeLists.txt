target_sources(troupe_trainer PRIVATE corpus.cpp examples.cpp text_rows.cpp)
