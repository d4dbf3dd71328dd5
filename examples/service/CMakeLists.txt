# tests/embedding runs it.
troupe_import(civetweb libcivetweb-dev HEADER civetweb.h LIBRARIES civetweb)
add_executable(service main.cpp)
target_link_libraries(service PRIVATE Troupe::troupe TroupeDependency::civetweb)
set_target_properties(service PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
