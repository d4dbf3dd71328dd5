# Compiler, linker and output settings shared by every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Each target is compiled as one unit. Most of a file's compile time goes into library headers and their
# templates, and a unit pays for those once.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()

# The largest units need 2 GiB each, so a machine with many cores and little memory compiles fewer at once.
if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_JOB_POOL_COMPILE)
  cmake_host_system_information(RESULT memory_mib QUERY TOTAL_PHYSICAL_MEMORY)
  math(EXPR compilers "(${memory_mib} + 2047) / 2048")
  set_property(GLOBAL APPEND PROPERTY JOB_POOLS troupe_compilers=${compilers})
  set(CMAKE_JOB_POOL_COMPILE troupe_compilers)
endif()

# The build folder is laid out as an installation is, so programs find their parts the same way.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

find_program(TROUPE_CCACHE ccache)
if(TROUPE_CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let checkouts in different folders share cache entries.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1 "${TROUPE_CCACHE}")
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold TROUPE_HAVE_MOLD)
if(TROUPE_HAVE_MOLD)
  add_link_options($<$<LINK_LANGUAGE:CXX>:-fuse-ld=mold>)
endif()
add_link_options(LINKER:--as-needed)

# Options structs are filled by designated initialisers that leave fields out on purpose.
set(troupe_cxx_options -Wall -Wextra -Wpedantic -Wno-missing-field-initializers
                       -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # In a unit, g++ takes source files for headers and warns of their file-local types.
  list(APPEND troupe_cxx_options -Wno-subobject-linkage)
  # g++ compiles about 7% faster if it collects no garbage below 1 GiB.
  list(APPEND troupe_cxx_options --param=ggc-min-heapsize=1048576)
endif()
if(TROUPE_WARNINGS_AS_ERRORS)
  list(APPEND troupe_cxx_options -Werror)
endif()
if(TROUPE_SANITIZE)
  list(APPEND troupe_cxx_options -fsanitize=address,undefined -fno-sanitize-recover=all
                                 -fno-omit-frame-pointer)
  add_link_options($<$<LINK_LANGUAGE:CXX>:-fsanitize=address,undefined>)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${troupe_cxx_options}>")
