target_sources(troupe_train_local PRIVATE cells.cpp chat.cpp chat_model.cpp)
