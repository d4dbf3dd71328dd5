target_sources(troupe_trainer PRIVATE corpus.cpp examples.cpp row_forms.cpp text_rows.cpp)
