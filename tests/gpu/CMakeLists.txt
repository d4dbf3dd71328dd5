# It has the real library's name, and a folder of its own for LD_LIBRARY_PATH.
add_library(stand_in_nvml SHARED stand_ins/nvml.cpp)
set_target_properties(stand_in_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand-ins")

troupe_test(gpu SOURCES discovery_test.cpp version_rules_test.cpp LIBRARIES test_main Troupe::gpu)
add_dependencies(gpu-test stand_in_nvml)
