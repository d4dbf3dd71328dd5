# It has the real library's name, and a folder of its own for LD_LIBRARY_PATH.
add_library(stand_in_nvml SHARED stand_ins/nvml.cpp)
set_target_properties(stand_in_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand-ins")

find_package(nlohmann_json REQUIRED)
troupe_test(gpu
  SOURCES discovery_test.cpp doctor_test.cpp generate_command_test.cpp nccl_settings_test.cpp
          post_training_test.cpp train_command_test.cpp version_rules_test.cpp
  LIBRARIES test_main Troupe::cuda fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(gpu-test stand_in_nvml troupe_cli)

add_test(NAME demo COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/demo_test.sh" "${PROJECT_BINARY_DIR}")

# A test that is always skipped stands for those that cannot be built, so that ctest and .ci/run name them.
function(report_not_built library)
  add_test(NAME ${library}-tests-not-built COMMAND false)
  set_tests_properties(${library}-tests-not-built PROPERTIES SKIP_RETURN_CODE 1)
endfunction()

# The rest needs the toolkit's headers, though no GPU.
if(NOT TARGET troupe_cuda_host OR NOT TROUPE_NCCL_INCLUDE_DIR)
  report_not_built(cuda)
  return()
endif()

# The CUDA module's host code and kernel source, on the emulator and the stand-in libraries.
find_package(Boost REQUIRED COMPONENTS context)
add_library(emulated_cuda SHARED
  emulator/blocks.cpp emulator/graphs.cpp emulator/kernels.cpp emulator/runtime.cpp emulator/shared_memory.cpp
  emulator/tracing.cpp stand_ins/cublas.cpp stand_ins/cudnn.cpp stand_ins/library_search.cpp stand_ins/nccl.cpp)
get_target_property(kernel_includes troupe_cuda_native SOURCES)
list(FILTER kernel_includes INCLUDE REGEX "[.]cu$")
list(TRANSFORM kernel_includes REPLACE "^.*/([^/]+/[^/]+)$" "#include \"\\1\"")
list(JOIN kernel_includes "\n" kernel_includes)
file(CONFIGURE OUTPUT generated/all_kernels.inc CONTENT "@kernel_includes@\n" @ONLY)
target_include_directories(emulated_cuda PRIVATE "${PROJECT_SOURCE_DIR}/tests" "${CMAKE_CURRENT_BINARY_DIR}/generated")
target_link_libraries(emulated_cuda PUBLIC troupe_cuda_host PRIVATE Boost::context TroupeDependency::backtrace)
target_compile_options(emulated_cuda PRIVATE $<IF:$<CONFIG:Debug>,-Og,-O2> -Wno-unknown-pragmas -fno-strict-aliasing)
set_source_files_properties(emulator/kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(emulated_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand-ins")
add_dependencies(emulated_cuda stand_in_nvml)
add_dependencies(gpu-test emulated_cuda)
target_compile_definitions(gpu-test PRIVATE HAVE_EMULATED_CUDA)

add_library(earlier_cuda_module MODULE stand_ins/earlier_module.cpp)
set_target_properties(earlier_cuda_module PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand-ins")

add_library(cuda_device_tests OBJECT device_test.cpp inference_ops_test.cpp rank_processes.cpp)
target_link_libraries(cuda_device_tests PUBLIC Troupe::cuda compute_twins tiny_run)

troupe_test(gpu-emulated
  SOURCES emulated_attention_test.cpp emulated_device_test.cpp emulated_main.cpp emulated_pages_test.cpp
          emulated_replay_test.cpp emulator_test.cpp nccl_groups_test.cpp nccl_test.cpp stuck_rank_test.cpp
  LIBRARIES cuda_device_tests emulated_cuda Troupe::compute)
add_dependencies(gpu-emulated-test earlier_cuda_module)
add_test(NAME gpu-emulated-reversed COMMAND gpu-emulated-test "~[failures]~[.]")
set_tests_properties(gpu-emulated-reversed PROPERTIES ENVIRONMENT EMULATOR_REVERSED=1 TIMEOUT 600)

# Device arrays between real processes. scripts/gpu-check runs the same two programs on real GPUs.
set(on_emulator STAND_IN_GPUS=hh "TROUPE_CUDA_MODULE=$<TARGET_FILE:emulated_cuda>")
set(finds_stand_ins CUDA_VISIBLE_DEVICES=unset: TROUPE_ADDRESS=unset:
                    "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/tests/stand-ins")
troupe_test(gpu-arrays SOURCES device_array_test.cpp LIBRARIES cluster_test_main Troupe::cuda)
add_dependencies(gpu-arrays-test emulated_cuda)
add_executable(emulated-pipeline emulated_pipeline.cpp)
target_include_directories(emulated-pipeline PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(emulated-pipeline PRIVATE Troupe::troupe emulated_cuda)
set_target_properties(emulated-pipeline PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
add_test(NAME example-gpu_pipeline COMMAND emulated-pipeline)
set_tests_properties(example-gpu_pipeline PROPERTIES PASS_REGULAR_EXPRESSION "^the last sum is 10035\n$" TIMEOUT 120)
set_tests_properties(gpu-arrays example-gpu_pipeline PROPERTIES
  ENVIRONMENT "${on_emulator}" ENVIRONMENT_MODIFICATION "${finds_stand_ins}")

# What scripts/gpu-check runs. It is built in a release build alone.
add_custom_target(gpu_check_programs)
add_dependencies(gpu_check_programs troupe_cli troupe_cuda_module emulated_cuda gpu-hardware-test
                 gpu-arrays-test emulated-pipeline gpu_pipeline)

add_executable(gpu-hardware-test hardware_main.cpp)
target_link_libraries(gpu-hardware-test PRIVATE cuda_device_tests)
set_target_properties(gpu-hardware-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests" EXCLUDE_FROM_ALL ${TROUPE_SANITIZE})

find_package(CUDAToolkit REQUIRED)
find_path(TROUPE_CUPTI_INCLUDE_DIR cupti.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES ../extras/CUPTI/include)
find_library(TROUPE_CUPTI_LIBRARY cupti HINTS "${CUDAToolkit_LIBRARY_DIR}" PATH_SUFFIXES ../extras/CUPTI/lib64)
if(TROUPE_CUPTI_INCLUDE_DIR AND TROUPE_CUPTI_LIBRARY)
  add_library(kernel_tracer MODULE kernel_tracer.cpp)
  target_link_libraries(kernel_tracer PRIVATE "${TROUPE_CUPTI_LIBRARY}" Threads::Threads)
  add_library(stand_in_cupti SHARED stand_ins/cupti.cpp)
  target_link_options(stand_in_cupti PRIVATE LINKER:--default-symver)  # The real one's symbols have a version.
  set_target_properties(stand_in_cupti PROPERTIES
    OUTPUT_NAME cupti SOVERSION ${CUDAToolkit_VERSION_MAJOR}
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand-ins")
  set_target_properties(kernel_tracer PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  foreach(target IN ITEMS kernel_tracer stand_in_cupti)
    target_include_directories(${target} SYSTEM PRIVATE "${TROUPE_CUPTI_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ${TROUPE_SANITIZE})
    add_dependencies(gpu_check_programs ${target})
  endforeach()
endif()

if(TROUPE_SANITIZE)
  return()
endif()

add_test(NAME gpu-hardware COMMAND gpu-hardware-test)
set_tests_properties(gpu-hardware PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
add_dependencies(gpu-hardware-test troupe_cuda_module)

add_test(NAME gpu-check COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_test.sh" "${PROJECT_BINARY_DIR}")
set_tests_properties(gpu-check PROPERTIES TIMEOUT 600)
add_test(NAME gpu-check-logic COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_logic_test.py")

if(TROUPE_CUDNN_INCLUDE_DIR AND TROUPE_CUDNN_FRONTEND_INCLUDE_DIR AND TARGET CUDA::cuda_driver)
  troupe_test(gpu-native
    SOURCES native_module_test.cpp LIBRARIES test_main Troupe::cuda troupe_cuda_host troupe_cuda_native)
  target_compile_definitions(gpu-native-test PRIVATE CUDA_DRIVER_STUB="$<TARGET_FILE:CUDA::cuda_driver>")
  add_dependencies(gpu-native-test troupe_cuda_module)
else()
  report_not_built(cudnn)
endif()
