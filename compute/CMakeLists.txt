# The interfaces stand alone, so that the CUDA module can implement them without oneDNN.
troupe_library(compute_interface src/collective.cpp src/device.cpp src/op.cpp src/tensor.cpp)
target_link_libraries(troupe_compute_interface PUBLIC Troupe::errors)

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy REQUIRED)
# Debian's CMake package for oneDNN insists on OpenCL headers, which the CPU does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_library(GLOO_LIBRARY gloo REQUIRED)
find_path(GLOO_INCLUDE_DIR gloo/context.h REQUIRED)

troupe_library(compute
  src/cpu/cpu_context.cpp
  src/cpu/cpu_device.cpp
  src/cpu/cpu_ops.cpp
  src/cpu/exchange.cpp
  src/cpu/gemm.cpp
  src/cpu/gemm_kernel.cpp
  src/cpu/onednn_gemm.cpp
  src/cpu/packed_linear.cpp
  src/cpu/page_math.cpp
  src/cpu/shared_memory.cpp
  src/cpu/thread_pool.cpp
  src/cpu/vector_math.cpp
  src/network/mesh.cpp
  src/network/network.cpp
  src/network/operation_thread.cpp)
troupe_register_files(troupe_compute src/cpu/ops ops troupe::compute CpuOps)
target_sources(troupe_compute PRIVATE ${registered_files})
target_include_directories(troupe_compute PRIVATE src)
target_include_directories(troupe_compute SYSTEM PRIVATE "${DNNL_INCLUDE_DIR}" "${GLOO_INCLUDE_DIR}")
target_link_libraries(troupe_compute
  PUBLIC Troupe::compute_interface
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX "${DNNL_LIBRARY}" "${GLOO_LIBRARY}")
# Highway compiles these files several times by including them.
set_source_files_properties(
  src/cpu/gemm_kernel.cpp src/cpu/packed_linear.cpp src/cpu/page_math.cpp src/cpu/vector_math.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
