add_library(tiny_chat_model STATIC tiny_chat_model.cpp)
target_link_libraries(tiny_chat_model PUBLIC tiny_run Troupe::train_local Troupe::dataset_files)

troupe_test(inference
  SOURCES batch_test.cpp inference_engine_test.cpp pool_test.cpp router_test.cpp scheduler_test.cpp
          text_stream_test.cpp
  LIBRARIES cluster_test_main tiny_chat_model Troupe::train)
