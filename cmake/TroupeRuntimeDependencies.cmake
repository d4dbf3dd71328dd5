# Finds what tasks and actors stand on. The installed package includes this file too.
include_guard()

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL GLOBAL)
find_package(SQLite3 REQUIRED GLOBAL)

# troupe_import(<name> <Debian package> HEADER <file> [LIBRARIES <name>...])
#
# Defines TroupeDependency::<name>, for a library that ships no usable CMake package.
function(troupe_import name package)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "HEADER" "LIBRARIES")
  if(TARGET TroupeDependency::${name})
    return()
  endif()
  add_library(TroupeDependency::${name} INTERFACE IMPORTED GLOBAL)
  find_path(TROUPE_${name}_INCLUDE_DIR "${arg_HEADER}")
  if(NOT TROUPE_${name}_INCLUDE_DIR)
    message(FATAL_ERROR "Troupe needs ${arg_HEADER}. On Debian, install ${package}.")
  endif()
  target_include_directories(TroupeDependency::${name} INTERFACE "${TROUPE_${name}_INCLUDE_DIR}")
  foreach(library IN LISTS arg_LIBRARIES)
    find_library(TROUPE_${library}_LIBRARY ${library} REQUIRED)
    target_link_libraries(TroupeDependency::${name} INTERFACE "${TROUPE_${library}_LIBRARY}")
  endforeach()
endfunction()

troupe_import(msgpack libmsgpack-cxx-dev HEADER msgpack.hpp)
troupe_import(boost_context libboost-context-dev HEADER boost/context/fiber.hpp LIBRARIES boost_context)
troupe_import(caf libcaf-dev HEADER caf/all.hpp LIBRARIES caf_io caf_core)

# libbacktrace comes with GCC, in a folder that other compilers search for libraries but not for headers.
if(NOT TARGET TroupeDependency::backtrace)
  add_library(TroupeDependency::backtrace INTERFACE IMPORTED GLOBAL)
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libbacktrace.a
                  OUTPUT_VARIABLE troupe_backtrace OUTPUT_STRIP_TRAILING_WHITESPACE)
  cmake_path(REPLACE_FILENAME troupe_backtrace include OUTPUT_VARIABLE troupe_backtrace_headers)
  target_compile_options(TroupeDependency::backtrace INTERFACE "-idirafter${troupe_backtrace_headers}")
  target_link_libraries(TroupeDependency::backtrace INTERFACE backtrace)
endif()
