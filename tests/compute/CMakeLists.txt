# The plain-loop device and the comparisons with it, for the tests of every other device.
add_library(compute_twins STATIC kernel_checks.cpp plain_device.cpp twin_trial.cpp)
troupe_register_files(compute_twins ops twins troupe::testing Twins)
target_sources(compute_twins PRIVATE ${registered_files})
target_link_libraries(compute_twins PUBLIC Troupe::compute_interface catch2_runner)
target_compile_options(compute_twins PRIVATE $<IF:$<CONFIG:Debug>,-Og,-O2>)

find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
troupe_test(compute
  SOURCES cpu_device_test.cpp network_test.cpp shared_memory_test.cpp
  LIBRARIES test_main compute_twins Troupe::compute hwy::hwy OpenMP::OpenMP_CXX Threads::Threads)
target_include_directories(compute-test PRIVATE "${PROJECT_SOURCE_DIR}/compute/src")
