troupe_test(runtime
  SOURCES crypto_test.cpp direct_stream_test.cpp error_test.cpp tls_stream_test.cpp token_text_test.cpp
          transport_test.cpp
  LIBRARIES test_main troupe_internals)

if(NOT TROUPE_SANITIZE)
  add_test(NAME compile-errors COMMAND "${CMAKE_COMMAND}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
    "-DFLAGS=-DMSGPACK_NO_BOOST;-I${PROJECT_SOURCE_DIR}/runtime/include;-I${TROUPE_msgpack_INCLUDE_DIR}"
    "-DSOURCE=${CMAKE_CURRENT_BINARY_DIR}/mistake.cpp" -P "${CMAKE_CURRENT_SOURCE_DIR}/compile_errors.cmake")
endif()
