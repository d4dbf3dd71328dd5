# A small run with known results, for the tests of every device and collective.
add_library(tiny_run STATIC tiny_run.cpp)
target_include_directories(tiny_run PUBLIC "${PROJECT_SOURCE_DIR}/train/src")
target_link_libraries(tiny_run PUBLIC Troupe::train_engine catch2_runner)

troupe_test(engine
  SOURCES engine_test.cpp
  LIBRARIES test_main compute_twins tiny_run Troupe::compute Threads::Threads)
