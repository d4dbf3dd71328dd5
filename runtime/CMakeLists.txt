include(TroupeRuntimeDependencies)

# Errors stand alone, so that compute and the CUDA module can use them without the rest.
troupe_library(errors src/error.cpp)

# So do the machine's limits, for `troupe doctor`.
troupe_library(machine src/machine.cpp)
target_link_libraries(troupe_machine PRIVATE troupe_system)

troupe_library(runtime
  src/caller/actor_router.cpp
  src/caller/call.cpp
  src/caller/call_table.cpp
  src/caller/caller.cpp
  src/caller/object.cpp
  src/caller/object_table.cpp
  src/caller/task_router.cpp
  src/codec.cpp
  src/context.cpp
  src/core.cpp
  src/core_access.cpp
  src/driver/driver.cpp
  src/driver/node_watch.cpp
  src/driver/timeline.cpp
  src/fibers/coroutine.cpp
  src/fibers/coroutine_scope.cpp
  src/fibers/fibers.cpp
  src/fibers/latch.cpp
  src/future.cpp
  src/options.cpp
  src/process/call_admission.cpp
  src/process/driver_reports.cpp
  src/process/questions.cpp
  src/process/store_client.cpp
  src/process/waits.cpp
  src/promise.cpp
  src/registry.cpp
  src/transport/direct_routes.cpp
  src/transport/direct_socket.cpp
  src/transport/direct_stream.cpp
  src/transport/links.cpp
  src/transport/pump.cpp
  src/worker/activation.cpp
  src/worker/crash_handler.cpp
  src/worker/executor.cpp
  src/worker/worker_main.cpp
  src/worker/worker_thread.cpp)
target_include_directories(troupe_runtime PRIVATE src internal)
target_compile_definitions(troupe_runtime PUBLIC MSGPACK_NO_BOOST)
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
