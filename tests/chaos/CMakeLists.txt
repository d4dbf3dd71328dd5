add_executable(chaos-workload workload.cpp)
target_link_libraries(chaos-workload PRIVATE Troupe::datasets)
set_target_properties(chaos-workload PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
add_dependencies(chaos-workload troupe_cli)
