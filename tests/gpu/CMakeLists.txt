# It has the real library's name, and a folder of its own for LD_LIBRARY_PATH.
add_library(stand_in_nvml SHARED stand_ins/nvml.cpp)
set_target_properties(stand_in_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand-ins")

find_package(nlohmann_json REQUIRED)
troupe_test(gpu
  SOURCES discovery_test.cpp doctor_test.cpp generate_command_test.cpp train_command_test.cpp version_rules_test.cpp
  LIBRARIES test_main Troupe::gpu fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(gpu-test stand_in_nvml troupe_cli)

# The rest needs the toolkit's headers, though no GPU.
if(NOT TARGET troupe_cuda_host OR NOT TROUPE_NCCL_INCLUDE_DIR)
  message(STATUS "The CUDA device's tests are left out: they need a CUDA toolkit and NCCL")
  return()
endif()

# The CUDA module's host code and kernel source, on the emulator and the stand-in libraries.
find_package(Boost REQUIRED COMPONENTS context)
add_library(emulated_cuda SHARED
  emulator/blocks.cpp emulator/kernels.cpp emulator/runtime.cpp
  stand_ins/cublas.cpp stand_ins/cudnn.cpp stand_ins/library_search.cpp stand_ins/nccl.cpp)
target_include_directories(emulated_cuda PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(emulated_cuda PUBLIC troupe_cuda_host PRIVATE Boost::context)
target_compile_options(emulated_cuda PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing)
set_source_files_properties(emulator/kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(emulated_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand-ins")
add_dependencies(emulated_cuda stand_in_nvml)
add_dependencies(gpu-test emulated_cuda)
target_compile_definitions(gpu-test PRIVATE HAVE_EMULATED_CUDA)

add_library(cuda_device_tests OBJECT device_test.cpp)
target_link_libraries(cuda_device_tests PUBLIC Troupe::cuda compute_twins tiny_run)

troupe_test(gpu-emulated
  SOURCES emulated_device_test.cpp emulated_main.cpp emulator_test.cpp nccl_test.cpp rank_processes.cpp
  LIBRARIES cuda_device_tests emulated_cuda Troupe::compute)
add_test(NAME gpu-emulated-reversed COMMAND gpu-emulated-test "~[failures]~[large]")
set_tests_properties(gpu-emulated-reversed PROPERTIES ENVIRONMENT EMULATOR_REVERSED=1 TIMEOUT 600)

if(TROUPE_SANITIZE)
  return()
endif()

troupe_test(gpu-hardware SOURCES hardware_main.cpp LIBRARIES cuda_device_tests)
set_tests_properties(gpu-hardware PROPERTIES SKIP_RETURN_CODE 77)
add_dependencies(gpu-hardware-test troupe_cuda_module)

add_test(NAME gpu-check COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_test.sh" "${PROJECT_BINARY_DIR}")
set_tests_properties(gpu-check PROPERTIES TIMEOUT 600)

if(TROUPE_CUDNN_INCLUDE_DIR AND TROUPE_CUDNN_FRONTEND_INCLUDE_DIR AND TARGET CUDA::cuda_driver)
  troupe_test(gpu-native
    SOURCES native_module_test.cpp LIBRARIES test_main Troupe::cuda troupe_cuda_host troupe_cuda_native)
  target_compile_definitions(gpu-native-test PRIVATE CUDA_DRIVER_STUB="$<TARGET_FILE:CUDA::cuda_driver>")
  add_dependencies(gpu-native-test troupe_cuda_module)
endif()
