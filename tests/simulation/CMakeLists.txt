troupe_test(simulation
  SOURCES driver.cpp inspector.cpp node.cpp process.cpp scheduler.cpp simulation_test.cpp worker.cpp world.cpp
  LIBRARIES test_main Troupe::troupe)
target_include_directories(simulation-test PRIVATE "${PROJECT_SOURCE_DIR}/runtime/src" "${PROJECT_SOURCE_DIR}/actors/src")
target_compile_options(simulation-test PRIVATE -Og -Wno-mismatched-new-delete)
