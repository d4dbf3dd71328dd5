troupe_import(archive libarchive-dev HEADER archive.h LIBRARIES archive)
troupe_import(civetweb libcivetweb-dev HEADER civetweb.h LIBRARIES civetweb)

# The parts that need no cluster.
add_library(troupe_job_files STATIC
  files.cpp
  home.cpp
  https_client.cpp
  https_front.cpp
  job.cpp
  job_log.cpp
  job_table.cpp
  job_variables.cpp
  output_spool.cpp
  package_store.cpp
  processes.cpp
  slurm_allocation.cpp
  text.cpp
  tls_socket.cpp
  zip.cpp)
target_include_directories(troupe_job_files PUBLIC ..)
target_link_libraries(troupe_job_files
  PUBLIC troupe_options troupe_system nlohmann_json::nlohmann_json OpenSSL::Crypto OpenSSL::SSL
         TroupeDependency::archive SQLite::SQLite3)

foreach(kind IN ITEMS html css js)
  file(READ dashboard/dashboard.${kind} dashboard_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS dashboard/dashboard.${kind})
endforeach()
configure_file(dashboard/dashboard_files.hpp.in dashboard_files.hpp @ONLY)

troupe_program(cluster
  actor_commands.cpp
  api.cpp
  cluster_report.cpp
  command_watcher.cpp
  job_command.cpp
  state_commands.cpp
  submission.cpp
  head_client.cpp
  head_patience.cpp
  head_service.cpp
  job_manager.cpp
  main.cpp
  service.cpp
  service_channel.cpp
  service_control.cpp
  slurm_command.cpp
  start_command.cpp
  supervisor.cpp
  supervisor_names.cpp
  daemon.cpp
  http_endpoint.cpp
  http_server.cpp
  shepherd.cpp)
target_include_directories(troupe_cluster_program SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(troupe_cluster_program PRIVATE troupe_job_files Troupe::troupe TroupeDependency::civetweb)
