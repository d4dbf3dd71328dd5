# The CUDA module. Its host code is a target apart, because the tests also link it with an emulator.

if(NOT TROUPE_NVCC STREQUAL "TRUE")
  set(CMAKE_CUDA_COMPILER "${TROUPE_NVCC}")
endif()
if(NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "GPUs to compile for: N, N-real or N-virtual")
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  if(NOT TROUPE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "Troupe needs CUDA 12 or newer, and nvcc is ${CMAKE_CUDA_COMPILER_VERSION}")
  endif()
  message(NOTICE "CUDA ${CMAKE_CUDA_COMPILER_VERSION} is older than 12, so Troupe is built for CPUs only")
  return()
endif()
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)  # CMake 3.25.1 does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
endif()
find_package(CUDAToolkit REQUIRED GLOBAL)

# The version rules need to know which GPUs have machine code, and which have PTX.
foreach(architecture IN LISTS CMAKE_CUDA_ARCHITECTURES)
  if(NOT architecture MATCHES "^([0-9]+)(-real|-virtual)?$")
    message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES holds '${architecture}'; Troupe takes N, N-real and N-virtual")
  endif()
  if(NOT CMAKE_MATCH_2 STREQUAL "-virtual")
    string(APPEND machine_code "${CMAKE_MATCH_1},")
  endif()
  if(NOT CMAKE_MATCH_2 STREQUAL "-real")
    string(APPEND ptx "${CMAKE_MATCH_1},")
  endif()
endforeach()

find_path(TROUPE_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(TROUPE_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(TROUPE_CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS "${PROJECT_SOURCE_DIR}/.deps/cudnn-frontend/include")

add_library(troupe_cuda_host OBJECT
  array_backend.cpp context.cpp cublas.cpp cuda_ops.cpp device.cpp errors.cpp gemm.cpp handles.cpp
  single_rank_collective.cpp module.cpp queue.cpp scratch.cpp shareable_memory.cpp
  attention/fused_plans.cpp attention/fused_shapes.cpp attention/paged_shapes.cpp attention/unfused.cpp
  nccl/device_groups.cpp nccl/peer_watch.cpp)

# Each file of ops/ registers its ops. The .cu files hold kernels, as do those of kernels/.
troupe_register_files(troupe_cuda_host ops ops troupe::gpu::kernels CudaOps)
file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*.cu)
foreach(file IN LISTS registered_files)
  if(file MATCHES "[.]cu$")
    list(APPEND kernel_files "${file}")
  else()
    target_sources(troupe_cuda_host PRIVATE "${file}")
  endif()
endforeach()

target_include_directories(troupe_cuda_host PUBLIC .)
target_include_directories(troupe_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(troupe_cuda_host PUBLIC Troupe::cuda fmt::fmt Threads::Threads)
target_compile_definitions(troupe_cuda_host PRIVATE
  "TROUPE_CUDA_MACHINE_CODE=${machine_code}" "TROUPE_CUDA_PTX=${ptx}")
if(TROUPE_NCCL_INCLUDE_DIR)
  target_include_directories(troupe_cuda_host SYSTEM PUBLIC "${TROUPE_NCCL_INCLUDE_DIR}")
  target_sources(troupe_cuda_host PRIVATE nccl/collective.cpp nccl/communicator.cpp nccl/library.cpp nccl/rank_info.cpp)
else()
  message(NOTICE "NCCL's header was not found, so a run can use only one GPU")
  target_sources(troupe_cuda_host PRIVATE without_nccl.cpp)
endif()

# What the emulator replaces: the kernels, cuDNN, the search for libraries, and the CUDA runtime.
add_library(troupe_cuda_native OBJECT EXCLUDE_FROM_ALL library_search.cpp ${kernel_files})
target_link_libraries(troupe_cuda_native PUBLIC troupe_cuda_host CUDA::cudart_static)
set_target_properties(troupe_cuda_native PROPERTIES
  UNITY_BUILD OFF CUDA_STANDARD 20 CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}")
# Line tables let compute-sanitizer name a line. The other option lets kernels call RoundingNoise::round itself.
target_compile_options(troupe_cuda_native PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;--expt-relaxed-constexpr>")
if(TROUPE_WARNINGS_AS_ERRORS)
  target_compile_options(troupe_cuda_native PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()

set(library_folders "\"${CUDAToolkit_LIBRARY_DIR}\"")
foreach(library IN ITEMS cudnn nccl)
  find_library(TROUPE_${library}_LIBRARY ${library} HINTS "${CUDAToolkit_LIBRARY_DIR}")
  if(TROUPE_${library}_LIBRARY)
    get_filename_component(folder "${TROUPE_${library}_LIBRARY}" DIRECTORY)
    list(APPEND library_folders "\"${folder}\"")
  endif()
endforeach()
list(REMOVE_DUPLICATES library_folders)
list(JOIN library_folders "," library_folders)
set_source_files_properties(library_search.cpp PROPERTIES
  COMPILE_DEFINITIONS "TROUPE_NVIDIA_LIBRARY_FOLDERS=${library_folders}")

if(TROUPE_CUDNN_INCLUDE_DIR AND TROUPE_CUDNN_FRONTEND_INCLUDE_DIR)
  target_sources(troupe_cuda_native PRIVATE attention/cudnn.cpp)
  target_include_directories(troupe_cuda_native SYSTEM PRIVATE
    "${TROUPE_CUDNN_INCLUDE_DIR}" "${TROUPE_CUDNN_FRONTEND_INCLUDE_DIR}")
  # It runs for microseconds a layer, while the GPU is busy, and optimising it takes minutes.
  set_source_files_properties(attention/cudnn.cpp PROPERTIES
    COMPILE_OPTIONS "-O0;-g0"
    COMPILE_DEFINITIONS "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING;CUDNN_FRONTEND_SKIP_JSON_LIB")
else()
  message(NOTICE "cuDNN's headers were not found, so attention in bf16 will be slower")
  target_sources(troupe_cuda_native PRIVATE attention/without_cudnn.cpp)
endif()

# CUDA is enabled in this folder alone. tests/gpu runs the example on the emulator.
if(TROUPE_BUILD_TESTS)
  add_executable(gpu_pipeline ../../examples/gpu_pipeline.cu)
  target_link_libraries(gpu_pipeline PRIVATE Troupe::troupe Troupe::cuda CUDA::cudart_static)
  set_target_properties(gpu_pipeline PROPERTIES
    CUDA_STANDARD 20 CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}" LINKER_LANGUAGE CXX
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples" EXCLUDE_FROM_ALL ${TROUPE_SANITIZE})
endif()

add_library(troupe_cuda_module MODULE)
target_link_libraries(troupe_cuda_module PRIVATE troupe_cuda_host troupe_cuda_native)
target_link_options(troupe_cuda_module PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/module.map")
set_target_properties(troupe_cuda_module PROPERTIES
  LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${troupe_module_dir}"
  EXCLUDE_FROM_ALL ${TROUPE_SANITIZE})  # The sanitizers see the kernels on the emulator.
install(TARGETS troupe_cuda_module LIBRARY DESTINATION "${troupe_module_dir}" OPTIONAL)
