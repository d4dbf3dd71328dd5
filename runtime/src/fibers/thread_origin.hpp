#pragma once

#include "fibers/fibers.hpp"

namespace troupe::detail {

class WorkerThread;

/// The worker and the call on whose behalf the current thread runs.
struct ThreadOrigin {
  const WorkerThread* worker = nullptr;   ///< With `worker_threads`: on such a thread, and on its helpers.
  const Fibers* helped_fibers = nullptr;  ///< These two: on a helper thread of `run_blocking`.
  FiberCall* helped_call = nullptr;
};

inline thread_local ThreadOrigin thread_origin;

/// The call whose code the caller runs, on one of `fibers` or on its helper thread. Null if there is none.
inline FiberCall* current_call(const Fibers& fibers) {
  return thread_origin.helped_fibers == &fibers ? thread_origin.helped_call : fibers.fiber_call();
}

}  // namespace troupe::detail
