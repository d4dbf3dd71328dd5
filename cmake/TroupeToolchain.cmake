# Compiler, linker and output settings shared by every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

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
if(TROUPE_WARNINGS_AS_ERRORS)
  list(APPEND troupe_cxx_options -Werror)
endif()
if(TROUPE_SANITIZE)
  list(APPEND troupe_cxx_options -fsanitize=address,undefined -fno-sanitize-recover=all
                                 -fno-omit-frame-pointer)
  add_link_options($<$<LINK_LANGUAGE:CXX>:-fsanitize=address,undefined>)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${troupe_cxx_options}>")
