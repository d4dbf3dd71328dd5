add_library(troupe_command STATIC src/command.cpp)
target_compile_definitions(troupe_command PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(troupe_command PUBLIC Troupe::errors fmt::fmt)

find_package(CLI11 REQUIRED)
add_library(troupe_options STATIC src/options.cpp)
target_link_libraries(troupe_options PUBLIC troupe_command PRIVATE CLI11::CLI11)

add_subdirectory(src/completion)

# bin/troupe, which hands most commands to a program in libexec.
find_package(nlohmann_json REQUIRED)
add_library(troupe_launcher_code OBJECT src/doctor.cpp src/machine_check.cpp src/main.cpp)
target_link_libraries(troupe_launcher_code
  PUBLIC troupe_command troupe_completion Troupe::cuda Troupe::machine nlohmann_json::nlohmann_json)
add_executable(troupe_launcher)
set_target_properties(troupe_launcher PROPERTIES OUTPUT_NAME troupe)
target_link_libraries(troupe_launcher PRIVATE troupe_launcher_code)
install(TARGETS troupe_launcher)

# The whole command. Its file is a copy of the launcher, so that $<TARGET_FILE:troupe_cli> can be run.
add_executable(troupe_cli)
set_target_properties(troupe_cli PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")
target_link_libraries(troupe_cli PRIVATE troupe_launcher_code)
add_dependencies(troupe_cli troupe_launcher)

# troupe_program(<name> <source>...)
#
# Defines the target troupe_<name>_program, which is libexec/troupe-<name>.
function(troupe_program name)
  add_executable(troupe_${name}_program ${ARGN})
  target_link_libraries(troupe_${name}_program PRIVATE troupe_options)
  set_target_properties(troupe_${name}_program PROPERTIES
    OUTPUT_NAME troupe-${name}
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec"
    INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}/troupe/arrow/lib"
    INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS troupe_${name}_program DESTINATION libexec)
  add_dependencies(troupe_cli troupe_${name}_program)
endfunction()

add_library(troupe_progress STATIC src/download_bar.cpp src/progress_bar.cpp src/stop_signals.cpp)
target_include_directories(troupe_progress PUBLIC "${PROJECT_SOURCE_DIR}/train/include")  # For hub.hpp's structs.
target_link_libraries(troupe_progress PRIVATE Troupe::errors fmt::fmt)

add_library(troupe_read_flags STATIC src/read_flags.cpp)
target_link_libraries(troupe_read_flags PUBLIC troupe_options Troupe::datasets)

# What the commands that run models share.
add_library(troupe_model_commands STATIC
  src/inference_options.cpp src/reader_advice.cpp src/training_code.cpp src/training_run.cpp)
target_link_libraries(troupe_model_commands PUBLIC troupe_options troupe_progress Troupe::trainer)

troupe_program(compute
  src/chat_command.cpp src/checkpoint_command.cpp src/compute_main.cpp src/eval_command.cpp src/generate_command.cpp
  src/generate_file.cpp src/merge_command.cpp src/train_command.cpp)
target_link_libraries(troupe_compute_program
  PRIVATE troupe_model_commands troupe_read_flags Troupe::gpu nlohmann_json::nlohmann_json)

troupe_program(rlhf src/post_training_main.cpp src/rlhf_command.cpp)
target_link_libraries(troupe_rlhf_program PRIVATE troupe_model_commands Troupe::train)

troupe_program(data src/data_command.cpp src/data_main.cpp src/data_options.cpp src/data_steps.cpp
  src/standard_input.cpp)
target_link_libraries(troupe_data_program PRIVATE troupe_read_flags)

add_subdirectory(src/cluster)
add_subdirectory(src/serve)

troupe_optimize_for_compile_time(
  troupe_command troupe_completion troupe_model_commands troupe_options troupe_progress troupe_read_flags
  troupe_launcher_code troupe_compute_program troupe_rlhf_program)
