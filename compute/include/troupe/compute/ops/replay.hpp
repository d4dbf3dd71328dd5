#pragma once

#include <troupe/compute/op.hpp>

#include <functional>
#include <memory>

namespace troupe::compute {

/// What a device remembers of a Replay's work. It must not outlive the device.
class Recording {
 public:
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;
};

/// Has the effect of calling `body`, which only runs ops and copies device memory on `Stream::Compute`.
///
/// Each call with the same `recording` must have a body that does the same, with the same arguments and
/// addresses. A GPU then queues all of it as one CUDA graph, and no longer calls the body. A device that
/// would gain nothing does not have this op.
struct Replay {
  static constexpr const char* name = "Replay";

  std::unique_ptr<Recording>* recording = nullptr;  ///< Points to an empty one at first.
  const std::function<void()>* body = nullptr;
};

inline void check(const Replay& op) {
  ArgumentCheck{Replay::name}.require(op.recording != nullptr && op.body != nullptr,
                                      "it needs a recording and a body");
}

}  // namespace troupe::compute
