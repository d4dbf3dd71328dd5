include(TroupeRuntimeDependencies)

# Errors stand alone, so that compute and the CUDA module can use them without the rest.
troupe_library(errors src/error.cpp)

# So do the machine's limits, for `troupe doctor`.
troupe_library(machine src/machine.cpp)
target_link_libraries(troupe_machine PRIVATE troupe_system)

troupe_library(runtime
  src/actor_group.cpp
  src/caller/actor_submitter.cpp
  src/caller/call.cpp
  src/caller/call_table.cpp
  src/caller/call_waits.cpp
  src/caller/caller.cpp
  src/caller/data_locality.cpp
  src/caller/object.cpp
  src/caller/object_table.cpp
  src/caller/task_submitter.cpp
  src/codec.cpp
  src/context.cpp
  src/core.cpp
  src/core_access.cpp
  src/device/array_server.cpp
  src/device/device_arrays.cpp
  src/driver/driver.cpp
  src/driver/node_watch.cpp
  src/driver/timeline.cpp
  src/durable/kept_state.cpp
  src/durable/output_gate.cpp
  src/durable_state.cpp
  src/fibers/coroutine.cpp
  src/fibers/coroutine_scope.cpp
  src/fibers/fibers.cpp
  src/fibers/latch.cpp
  src/future.cpp
  src/monitoring/activity_reporter.cpp
  src/monitoring/call_recorder.cpp
  src/monitoring/metrics.cpp
  src/monitoring/open_calls.cpp
  src/monitoring/unread_failures.cpp
  src/options.cpp
  src/process/call_admission.cpp
  src/process/driver_reports.cpp
  src/process/rpc_client.cpp
  src/process/store_client.cpp
  src/process/waits.cpp
  src/promise.cpp
  src/registry.cpp
  src/spawning.cpp
  src/topic.cpp
  src/transport/direct_routes.cpp
  src/transport/direct_socket.cpp
  src/transport/direct_stream.cpp
  src/transport/io_loop.cpp
  src/transport/process_transport.cpp
  src/transport/worker_rings.cpp
  src/types/adaptors.cpp
  src/types/build_id.cpp
  src/types/exceptions.cpp
  src/types/schema.cpp
  src/types/schema_comparison.cpp
  src/worker/actor_context.cpp
  src/worker/actor_timers.cpp
  src/worker/caller_builds.cpp
  src/worker/crash_handler.cpp
  src/worker/deadlock_search.cpp
  src/worker/execution.cpp
  src/worker/executor.cpp
  src/worker/hosted_actors.cpp
  src/worker/running_calls.cpp
  src/worker/wait_graph.cpp
  src/worker/worker_main.cpp
  src/worker/worker_thread.cpp)
target_include_directories(troupe_runtime PRIVATE src internal)
target_compile_definitions(troupe_runtime PUBLIC MSGPACK_NO_BOOST)
# Two builds of a program are told apart by this id.
target_link_options(troupe_runtime INTERFACE LINKER:--build-id)
target_link_libraries(troupe_runtime
  PUBLIC Troupe::errors Troupe::machine TroupeDependency::msgpack
  PRIVATE troupe_protocol troupe_system TroupeDependency::backtrace TroupeDependency::boost_context fmt::fmt)

# For the code that starts drivers and workers: the headers in internal/, and not those in src/.
add_library(troupe_hosting INTERFACE)
set_target_properties(troupe_hosting PROPERTIES EXPORT_NAME hosting)
target_include_directories(troupe_hosting INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/internal>")
target_link_libraries(troupe_hosting INTERFACE Troupe::runtime troupe_protocol troupe_system)
install(TARGETS troupe_hosting EXPORT TroupeTargets)

# At -Og, g++ 12 takes the operator new and delete of msgpack's zone for a mismatched pair.
target_compile_options(troupe_runtime PRIVATE $<$<CONFIG:Debug>:-Wno-mismatched-new-delete>)

# The library is one large unit, where g++ would otherwise stop inlining before it reaches the path of a call.
target_compile_options(troupe_runtime PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=100>)
