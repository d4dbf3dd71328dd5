add_library(troupe_command STATIC src/command.cpp)
target_compile_definitions(troupe_command PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(troupe_command PUBLIC Troupe::errors fmt::fmt)

find_package(CLI11 REQUIRED)
add_library(troupe_options STATIC src/options.cpp)
target_link_libraries(troupe_options PUBLIC troupe_command PRIVATE CLI11::CLI11)

add_executable(troupe_cli src/main.cpp)
set_target_properties(troupe_cli PROPERTIES OUTPUT_NAME troupe)
target_link_libraries(troupe_cli PRIVATE troupe_command)
install(TARGETS troupe_cli)

add_subdirectory(src/completion)
target_link_libraries(troupe_cli PRIVATE troupe_completion)

find_package(nlohmann_json REQUIRED)
add_library(troupe_doctor STATIC src/doctor.cpp src/machine_check.cpp)
target_link_libraries(troupe_doctor PRIVATE troupe_command Troupe::cuda nlohmann_json::nlohmann_json)
target_link_libraries(troupe_cli PRIVATE troupe_doctor)

# The commands that load Arrow and oneDNN.
add_executable(troupe_compute_program
  src/checkpoint_command.cpp
  src/compute_main.cpp
  src/data_command.cpp
  src/data_options.cpp
  src/generate_command.cpp
  src/progress_bar.cpp
  src/rlhf_command.cpp
  src/stop_signals.cpp
  src/train_command.cpp)
target_link_libraries(troupe_compute_program
  PRIVATE troupe_options Troupe::gpu Troupe::train nlohmann_json::nlohmann_json)
set_target_properties(troupe_compute_program PROPERTIES
  OUTPUT_NAME troupe-compute
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec"
  INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}/troupe/arrow/lib"
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS troupe_compute_program DESTINATION libexec)
add_dependencies(troupe_cli troupe_compute_program)

# The commands that load SQLite, libarchive and an HTTP server.
add_subdirectory(src/cluster)
add_dependencies(troupe_cli troupe_cluster_program)
