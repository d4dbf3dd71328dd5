# Discovery and the version rules need no toolkit, and every program links them.
troupe_library(gpu
  src/discovery.cpp src/shared_library.cpp src/usage.cpp src/version.cpp src/version_rules.cpp src/visibility.cpp)
target_link_libraries(troupe_gpu PUBLIC Troupe::errors PRIVATE fmt::fmt ${CMAKE_DL_LIBS})

if(NOT TROUPE_BUILD_TRAIN)
  return()
endif()

# Troupe::cuda finds and loads the module, and says why if there is none. It needs no toolkit either.
set(troupe_module_dir "${CMAKE_INSTALL_LIBDIR}/troupe")
troupe_library(cuda src/cuda.cpp src/nccl_settings.cpp src/watchdog.cpp)
target_link_libraries(troupe_cuda PUBLIC Troupe::gpu Troupe::compute_interface PRIVATE fmt::fmt Threads::Threads)
target_compile_definitions(troupe_cuda PRIVATE TROUPE_MODULE_DIR="${troupe_module_dir}")
target_link_options(troupe_cuda INTERFACE "$<INSTALL_INTERFACE:LINKER:-rpath,$<INSTALL_PREFIX>/${troupe_module_dir}>")

set(TROUPE_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO to do so if there is a toolkit")
if(TROUPE_CUDA)
  if(CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
    set(TROUPE_NVCC TRUE)
  else()
    find_program(TROUPE_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin NO_CACHE)
  endif()
  if(TROUPE_NVCC)
    add_subdirectory(cuda)
  elseif(TROUPE_CUDA STREQUAL "AUTO")
    message(STATUS "No CUDA toolkit was found, so Troupe is built for CPUs only")
  else()
    message(FATAL_ERROR "TROUPE_CUDA is ON, but nvcc was not found; put it on PATH or set CUDACXX")
  endif()
endif()
