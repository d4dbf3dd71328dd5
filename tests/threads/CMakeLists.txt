# Troupe's concurrent code under ThreadSanitizer, with nothing suppressed. `scripts/test --threads` builds and
# runs it. The code is compiled a second time for this, all but the node's process, which is where CAF is.
add_executable(threads-test EXCLUDE_FROM_ALL collective_test.cpp one_address.cpp runtime_test.cpp)
target_include_directories(threads-test PRIVATE "${PROJECT_SOURCE_DIR}/compute/src")
set_target_properties(threads-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
if(TROUPE_SANITIZE)  # The two sanitizers do not mix. This much lets clang-tidy read the tests.
  target_link_libraries(threads-test PRIVATE test_main troupe_internals Troupe::compute)
  return()
endif()

find_package(hwy REQUIRED)
foreach(library system protocol runtime actors)
  get_target_property(sources troupe_${library} SOURCES)
  list(FILTER sources EXCLUDE REGEX "node/(actor_host|node_main)")
  list(TRANSFORM sources PREPEND "${PROJECT_SOURCE_DIR}/${library}/")
  add_library(watched_${library} STATIC EXCLUDE_FROM_ALL ${sources})
  target_include_directories(watched_${library}
    PUBLIC "${PROJECT_SOURCE_DIR}/${library}/include" "${PROJECT_SOURCE_DIR}/${library}/src")
endforeach()
# The vector loops are what reads the other ranks' values. Gloo stays out like CAF: its library is not
# instrumented, so its own reference counts would be reported.
set(sources cpu/exchange.cpp cpu/shared_memory.cpp cpu/vector_math.cpp network/operation_thread.cpp)
list(TRANSFORM sources PREPEND "${PROJECT_SOURCE_DIR}/compute/src/")
add_library(watched_collective OBJECT EXCLUDE_FROM_ALL ${sources})
set_target_properties(watched_collective PROPERTIES UNITY_BUILD OFF)
target_include_directories(watched_collective PRIVATE "${PROJECT_SOURCE_DIR}/compute/src")
target_compile_definitions(watched_collective PRIVATE HWY_COMPILE_ONLY_SCALAR)

target_compile_definitions(watched_runtime PUBLIC MSGPACK_NO_BOOST)
target_include_directories(watched_runtime PUBLIC "${PROJECT_SOURCE_DIR}/runtime/internal")
target_link_libraries(watched_system PUBLIC Troupe::errors fmt::fmt OpenSSL::Crypto OpenSSL::SSL SQLite::SQLite3)
target_link_libraries(watched_protocol PUBLIC watched_system)
target_link_libraries(watched_runtime PUBLIC
  watched_protocol watched_system TroupeDependency::msgpack TroupeDependency::backtrace TroupeDependency::boost_context fmt::fmt)
target_link_libraries(watched_actors PUBLIC watched_runtime Troupe::gpu Troupe::machine)
target_link_libraries(watched_collective PUBLIC Troupe::compute hwy::hwy)
target_sources(threads-test PRIVATE ../runtime/transport_test.cpp)
# The linker keeps the first copy of an inline function, so the watched code precedes Catch2's runner.
target_link_libraries(threads-test PRIVATE watched_collective watched_actors watched_runtime watched_protocol
                                           watched_system test_main)
target_link_options(threads-test PRIVATE -fsanitize=thread LINKER:--wrap=mmap,--wrap=munmap)
foreach(target threads-test watched_system watched_protocol watched_runtime watched_actors watched_collective)
  target_compile_options(${target} PRIVATE -fsanitize=thread)
endforeach()
