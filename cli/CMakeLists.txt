add_library(troupe_command STATIC src/command.cpp)
target_compile_definitions(troupe_command PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(troupe_command PUBLIC Troupe::errors fmt::fmt)

add_executable(troupe_cli src/main.cpp)
set_target_properties(troupe_cli PROPERTIES OUTPUT_NAME troupe)
target_compile_definitions(troupe_cli PRIVATE TROUPE_COMPUTE_PROGRAM="../libexec/troupe-compute")
target_link_libraries(troupe_cli PRIVATE troupe_command)
install(TARGETS troupe_cli)

find_package(nlohmann_json REQUIRED)
add_library(troupe_doctor STATIC src/doctor.cpp src/machine_check.cpp)
target_link_libraries(troupe_doctor PRIVATE troupe_command Troupe::cuda nlohmann_json::nlohmann_json)
target_link_libraries(troupe_cli PRIVATE troupe_doctor)
