# A small run with known results, for the tests of every device and collective.
add_library(tiny_run STATIC tiny_run.cpp)
target_include_directories(tiny_run PUBLIC "${PROJECT_SOURCE_DIR}/train/src")
target_link_libraries(tiny_run PUBLIC Troupe::train_engine catch2_runner)

troupe_test(engine
  SOURCES engine_test.cpp layouts_test.cpp modules_test.cpp optimizer_test.cpp
  LIBRARIES test_main compute_twins tiny_run Troupe::compute Threads::Threads)

troupe_test(train-files
  SOURCES checkpoint_test.cpp config_test.cpp model_folder_test.cpp tensor_split_test.cpp
  LIBRARIES test_main tiny_run Troupe::compute Troupe::train_local Troupe::dataset_files)

troupe_test(train
  SOURCES gang_test.cpp generation_test.cpp instruction_test.cpp own_loop_test.cpp recovery_test.cpp
          trainer_test.cpp
  LIBRARIES cluster_test_main tiny_run Troupe::train)
troupe_long_test(train)

troupe_test(fine-tuning
  SOURCES fine_tuning_test.cpp memory_test.cpp
  LIBRARIES cluster_test_main tiny_run Troupe::train)

troupe_test(locality SOURCES locality_test.cpp LIBRARIES cluster_test_main Troupe::train)
target_compile_definitions(train-test PRIVATE RELEASED_RUN="${CMAKE_CURRENT_SOURCE_DIR}/released_run")

troupe_test(rlhf
  SOURCES rlhf_maths_test.cpp rlhf_model_test.cpp rlhf_steps_test.cpp
  LIBRARIES cluster_test_main tiny_run Troupe::train)

add_subdirectory(hub)
add_subdirectory(inference)
add_subdirectory(post_training)
add_subdirectory(text)
