# The interfaces stand alone, so that the CUDA module can implement them without oneDNN.
troupe_library(compute_interface src/collective.cpp src/device.cpp src/kernels.cpp src/tensor.cpp)
target_link_libraries(troupe_compute_interface PUBLIC Troupe::errors)

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy REQUIRED)
# Debian's CMake package for oneDNN insists on OpenCL headers, which the CPU products do not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_library(GLOO_LIBRARY gloo REQUIRED)
find_path(GLOO_INCLUDE_DIR gloo/context.h REQUIRED)

troupe_library(compute
  src/cpu/attention.cpp
  src/cpu/cached_attention.cpp
  src/cpu/cpu_context.cpp
  src/cpu/cpu_device.cpp
  src/cpu/exchange.cpp
  src/cpu/linear.cpp
  src/cpu/product.cpp
  src/cpu/rotary.cpp
  src/cpu/row_kernels.cpp
  src/cpu/shared_memory.cpp
  src/cpu/vector_math.cpp
  src/network/mesh.cpp
  src/network/network.cpp
  src/network/operation_thread.cpp)
target_include_directories(troupe_compute PRIVATE src)
target_include_directories(troupe_compute SYSTEM PRIVATE "${DNNL_INCLUDE_DIR}" "${GLOO_INCLUDE_DIR}")
target_link_libraries(troupe_compute
  PUBLIC Troupe::compute_interface
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX "${DNNL_LIBRARY}" "${GLOO_LIBRARY}")
# Highway compiles this file several times by including it.
set_source_files_properties(src/cpu/vector_math.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
