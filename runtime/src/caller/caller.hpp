#pragma once

#include <unordered_map>
#include <unordered_set>

#include "caller/actor_submitter.hpp"
#include "caller/call_table.hpp"
#include "caller/caller_environment.hpp"
#include "caller/object_table.hpp"
#include "caller/task_submitter.hpp"

namespace troupe::detail {

/// The calling side of a driver or worker. It has no threads, locks or sockets of its own.
class Caller {
 public:
  Caller(CallerEnvironment env, ObjectHome& home);

  /// Asks for a placement group, and returns the object that stands for it.
  ObjectRef reserve(ReserveGroup request);

  /// Returns false if the frame is for someone else.
  bool on_frame(const Frame& frame);
  void on_time() { tasks.on_time(); }
  void on_death(const ProcessGone& gone);
  /// Runs the work that earlier changes have deferred, and sends the resulting messages.
  void run_deferred();
  /// Settles every unfinished future.
  void fail_all(const Failure& failure);

  void on(Address from, const GroupReserved& message);

  ObjectTable objects;
  CallTable calls;
  TaskSubmitter tasks;
  ActorSubmitter actors;
  std::unordered_set<ObjectRef> promises;                ///< The futures of this process's live Promises.
  std::unordered_map<ObjectId, ObjectId> continuations;  ///< The future that each one's result waits for.

 private:
  void on_released(const ReleasedObject& released);

  CallerEnvironment env_;
  ObjectHome& home_;
  std::unordered_map<ObjectId, std::weak_ptr<Object>> pending_groups_;
  bool failed_ = false;
};

}  // namespace troupe::detail
