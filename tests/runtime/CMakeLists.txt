troupe_test(runtime SOURCES error_test.cpp tls_stream_test.cpp transport_test.cpp LIBRARIES test_main troupe_internals)

if(NOT TROUPE_SANITIZE)
  add_test(NAME wrong-argument COMMAND "${CMAKE_COMMAND}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
    "-DFLAGS=-DMSGPACK_NO_BOOST;-I${PROJECT_SOURCE_DIR}/runtime/include;-I${TROUPE_msgpack_INCLUDE_DIR}"
    "-DSOURCE=${CMAKE_CURRENT_BINARY_DIR}/wrong_argument.cpp" -P "${CMAKE_CURRENT_SOURCE_DIR}/wrong_argument.cmake")
endif()
