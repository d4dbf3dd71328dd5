troupe_import(archive libarchive-dev HEADER archive.h LIBRARIES archive)
troupe_import(civetweb libcivetweb-dev HEADER civetweb.h LIBRARIES civetweb)
troupe_import(dw libdw-dev HEADER elfutils/libdwfl.h LIBRARIES dw elf)
find_package(tomlplusplus REQUIRED)

# The parts that need no cluster.
add_library(troupe_job_files STATIC
  files.cpp
  home.cpp
  http_front.cpp
  https_client.cpp
  job.cpp
  job_log.cpp
  job_table.cpp
  job_variables.cpp
  kept_folders.cpp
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

add_library(troupe_http STATIC http_server.cpp)
target_link_libraries(troupe_http PUBLIC troupe_job_files PRIVATE TroupeDependency::civetweb)

# The autoscaler's decisions, which need no cluster either.
add_library(troupe_scaling STATIC
  autoscaler/config.cpp
  autoscaler/fleet.cpp
  autoscaler/plan.cpp
  autoscaler/provider.cpp)
target_link_libraries(troupe_scaling
  PUBLIC troupe_job_files Troupe::troupe troupe_protocol PRIVATE tomlplusplus::tomlplusplus)

set(media_type.html text/html)
set(media_type.css text/css)
set(media_type.js text/javascript)
foreach(name IN ITEMS dashboard.html dashboard.css dashboard.js charts.js elements.js head.js pages.js panels.js)
  file(READ dashboard/${name} content)
  cmake_path(GET name EXTENSION ending)
  string(APPEND dashboard_entries "{\"${name}\", \"${media_type${ending}}\", R\"asset(${content})asset\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS dashboard/${name})
endforeach()
configure_file(dashboard/dashboard_files.hpp.in dashboard_files.hpp @ONLY)

# What the head tells of the cluster, and how it scales it.
add_library(troupe_operations STATIC
  autoscaler/autoscaler.cpp
  autoscaler/command_providers.cpp
  autoscaler/kubernetes_provider.cpp
  cluster_report.cpp
  monitoring/listings.cpp
  monitoring/prometheus.cpp
  monitoring/stack_reader.cpp
  monitoring/symbols.cpp
  monitoring/thread_snapshot.cpp
  monitoring/usage_report.cpp)
target_link_libraries(troupe_operations PUBLIC troupe_scaling PRIVATE TroupeDependency::dw)
troupe_optimize_for_compile_time(troupe_scaling troupe_operations)

troupe_program(cluster
  actor_commands.cpp
  api.cpp
  cluster_routes.cpp
  command_watcher.cpp
  daemon.cpp
  durable_state_commands.cpp
  head_client.cpp
  head_retry_policy.cpp
  head_service.cpp
  http_endpoint.cpp
  job_command.cpp
  job_endings.cpp
  job_manager.cpp
  job_runner.cpp
  main.cpp
  monitoring/tables.cpp
  monitoring/top_command.cpp
  service.cpp
  service_channel.cpp
  service_control.cpp
  shepherd.cpp
  slurm_command.cpp
  start_command.cpp
  status_commands.cpp
  submission.cpp
  supervisor.cpp
  supervisor_names.cpp)
target_include_directories(troupe_cluster_program SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(troupe_cluster_program PRIVATE troupe_http troupe_operations)
