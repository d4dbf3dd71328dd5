troupe_library(actors
  src/bundle/bundle.cpp
  src/bundle/bundle_store.cpp
  src/bundle/held_libraries.cpp
  src/bundle/worker_program.cpp
  src/cluster_state.cpp
  src/embedded/embedded_cluster.cpp
  src/embedded/machine_share.cpp
  src/head/actor_archive.cpp
  src/head/actor_directory.cpp
  src/head/actor_hosts.cpp
  src/head/actor_listing.cpp
  src/head/actor_moves.cpp
  src/head/actor_restarts.cpp
  src/head/explanations.cpp
  src/head/fair_share.cpp
  src/head/head.cpp
  src/head/head_machine.cpp
  src/head/head_main.cpp
  src/head/job_queue.cpp
  src/head/journal.cpp
  src/head/journaled_head.cpp
  src/head/lease_admission.cpp
  src/head/lease_listing.cpp
  src/head/lease_scheduler.cpp
  src/head/ledger.cpp
  src/head/node_ids.cpp
  src/head/placement.cpp
  src/head/placement_policy.cpp
  src/head/room.cpp
  src/head/wait_queue.cpp
  src/head/wait_warnings.cpp
  src/host_log.cpp
  src/monitoring/call_history.cpp
  src/monitoring/inspector.cpp
  src/monitoring/metric_store.cpp
  src/monitoring/monitor.cpp
  src/monitoring/monitoring.cpp
  src/monitoring/process_meter.cpp
  src/monitoring/scatter_gather.cpp
  src/monitoring/usage_history.cpp
  src/network/capabilities.cpp
  src/network/handshake.cpp
  src/network/legacy_peers.cpp
  src/network/peer_connector.cpp
  src/node/actor_host.cpp
  src/node/block_store.cpp
  src/node/device_owner.cpp
  src/node/direct_connections.cpp
  src/node/head_liveness.cpp
  src/node/head_supervisor.cpp
  src/node/link.cpp
  src/node/link_stream.cpp
  src/node/memory_monitor.cpp
  src/node/memory_policy.cpp
  src/node/message_router.cpp
  src/node/node.cpp
  src/node/node_main.cpp
  src/node/process_launcher.cpp
  src/node/process_memory.cpp
  src/node/process_registry.cpp
  src/node/spill_files.cpp
  src/node/thread_launcher.cpp
  src/node/thread_node.cpp
  src/node/threaded_actor.cpp
  src/node/worker_process.cpp
  src/private_folder.cpp
  src/runtime.cpp
  src/services/actor_logs.cpp
  src/services/restore_state.cpp
  src/services/state_database.cpp
  src/services/state_store.cpp
  src/services/topic_broker.cpp
  src/session.cpp
  src/spawn.cpp
  src/standalone/bootstrap.cpp
  src/standalone/join.cpp
  src/standalone/member.cpp
  src/standalone/start_head.cpp)
target_include_directories(troupe_actors PRIVATE src)
target_link_libraries(troupe_actors
  PUBLIC Troupe::runtime
  PRIVATE troupe_hosting Troupe::gpu TroupeDependency::caf fmt::fmt SQLite::SQLite3)

# System calls set the pace of this code. -O1 compiles in 0.75 of -O2's time.
target_compile_options(troupe_actors PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)

# CAF 0.17 binds references to null in its headers, which UBSan reports.
set_source_files_properties(src/node/actor_host.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "$<$<BOOL:${TROUPE_SANITIZE}>:-fno-sanitize=null>")

# What a program links for tasks and actors.
add_library(troupe_troupe INTERFACE)
add_library(Troupe::troupe ALIAS troupe_troupe)
set_target_properties(troupe_troupe PROPERTIES EXPORT_NAME troupe)
target_link_libraries(troupe_troupe INTERFACE Troupe::actors)
install(TARGETS troupe_troupe EXPORT TroupeTargets)
