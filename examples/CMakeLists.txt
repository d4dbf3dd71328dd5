# Troupe's own build includes this folder. It also builds alone against an installed Troupe; see README.md.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET Troupe::troupe)
  project(TroupeExamples LANGUAGES CXX)
  find_package(Troupe REQUIRED)
  option(WITH_CUDA "Also build gpu_pipeline, which needs a CUDA toolkit" OFF)
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
# Line tables, for the stack in the report of a crash.
add_compile_options($<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-g1>)

# add_example(<name> <source> [<library>...])
function(add_example name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE Troupe::troupe ${ARGN})
endfunction()

add_example(first_program first_program.cpp)
add_example(parameter_server parameter_server.cpp)
add_example(queens queens.cpp)
add_example(word_count word_count.cpp)
add_example(key_value key_value/main.cpp)

# Troupe can be built without datasets or training.
if(TARGET Troupe::datasets)
  add_example(score_parquet score_parquet.cpp Troupe::datasets)
endif()
if(TARGET Troupe::train)
  add_example(train_classifier train_classifier.cpp Troupe::train)
endif()

find_path(CIVETWEB_HEADERS civetweb.h)
find_library(CIVETWEB_LIBRARY civetweb)
if(CIVETWEB_HEADERS AND CIVETWEB_LIBRARY)
  add_example(service service/main.cpp "${CIVETWEB_LIBRARY}")
  target_include_directories(service SYSTEM PRIVATE "${CIVETWEB_HEADERS}")
else()
  message(STATUS "Leaving out the example `service`, which needs CivetWeb (libcivetweb-dev on Debian)")
endif()

# Name libtorch's folder, or that of Python's torch package, in CMAKE_PREFIX_PATH.
find_path(TORCH_HEADERS ATen/DLConvertor.h)
find_library(TORCH_CPU_LIBRARY torch_cpu)
find_library(TORCH_CORE_LIBRARY c10)
if(TARGET Troupe::train AND TORCH_HEADERS AND TORCH_CPU_LIBRARY AND TORCH_CORE_LIBRARY)
  add_example(train_libtorch train_libtorch.cpp
              Troupe::gpu Troupe::train "${TORCH_CPU_LIBRARY}" "${TORCH_CORE_LIBRARY}")
  target_include_directories(train_libtorch SYSTEM PRIVATE "${TORCH_HEADERS}" "${TORCH_HEADERS}/torch/csrc/api/include")
endif()

if(PROJECT_NAME STREQUAL "Troupe")
  include(tests.cmake)  # Here gpu/cuda builds gpu_pipeline.
elseif(WITH_CUDA)
  enable_language(CUDA)
  add_example(gpu_pipeline gpu_pipeline.cu Troupe::cuda)
  target_compile_options(gpu_pipeline PRIVATE -std=c++20)  # Debian 12's CMake ignores CUDA_STANDARD 20.
endif()
