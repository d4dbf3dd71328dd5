add_executable(troupe-bench
  core.cpp encryption.cpp main.cpp measure.cpp monitoring.cpp ping_pong.cpp placement.cpp restart.cpp scale.cpp
  services.cpp)
target_link_libraries(troupe-bench PRIVATE troupe_internals fmt::fmt SQLite::SQLite3)

add_executable(troupe-bench-data data.cpp measure.cpp)
target_link_libraries(troupe-bench-data PRIVATE Troupe::datasets fmt::fmt)
set_target_properties(troupe-bench-data PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")
add_dependencies(troupe-bench troupe-bench-data)

find_package(nlohmann_json 3 REQUIRED)
add_executable(troupe-model-probe model_probe.cpp)
target_link_libraries(troupe-model-probe PRIVATE Troupe::train_local nlohmann_json::nlohmann_json)
set_target_properties(troupe-model-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")

add_executable(troupe-text-probe text_probe.cpp)
target_include_directories(troupe-text-probe PRIVATE "${PROJECT_SOURCE_DIR}/train/src")
target_link_libraries(troupe-text-probe PRIVATE Troupe::dataset_files Troupe::train_local nlohmann_json::nlohmann_json)
set_target_properties(troupe-text-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")
troupe_optimize_for_compile_time(troupe-text-probe)
