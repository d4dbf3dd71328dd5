troupe_test(simulation
  SOURCES driver.cpp durable_work.cpp head.cpp inspector.cpp node.cpp process.cpp scheduler.cpp simulation_test.cpp work.cpp
          worker.cpp world.cpp
  LIBRARIES test_main troupe_internals)
target_compile_options(simulation-test PRIVATE -Og -Wno-mismatched-new-delete)
