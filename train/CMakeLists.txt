# One rank's model and sharded step. It needs no cluster, and runs on any Device and Collective.
troupe_library(train_engine
  src/engine.cpp
  src/model/gpt2.cpp
  src/model/language_head.cpp
  src/model/parameters.cpp
  src/schedule.cpp
  src/zero/flat_layer.cpp
  src/zero/sharded_parameters.cpp)
target_include_directories(troupe_train_engine PRIVATE src)
target_link_libraries(troupe_train_engine PUBLIC Troupe::compute_interface)
