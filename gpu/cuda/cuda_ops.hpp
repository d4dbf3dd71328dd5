#pragma once

#include <troupe/compute/device.hpp>
#include <troupe/gpu/version.hpp>

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "queue.hpp"

namespace troupe::gpu {

class GemmEngine;
class GpuContext;

/// What each file of ops/ adds its kernels to. `ops/NAME.cu` or `ops/NAME.cpp` defines
/// `void kernels::add_NAME_ops(CudaOps&)`, and the build finds it.
///
/// GRAPH-1 (replayable): a kernel may be captured in a CUDA graph. So it queues work on the queue's stream
///   alone, passes host data by value, and frees nothing that queued work uses. It allocates only the first
///   time that it meets its arguments.
class CudaOps {
 public:
  /// The parts of a device that kernels work with. They outlive every kernel.
  struct Resources {
    const GpuContext& context;
    Queue& queue;
    GemmEngine& gemm;
    Version compute_capability;
    std::function<void(const std::string&)> warn;
  };

  CudaOps(compute::Device& device, Resources resources) : device_{device}, resources_{std::move(resources)} {}
  CudaOps(const CudaOps&) = delete;
  CudaOps& operator=(const CudaOps&) = delete;

  [[nodiscard]] compute::Device& device() const { return device_; }
  [[nodiscard]] const Resources& resources() const { return resources_; }

  /// For a kernel that needs only the queue.
  template <class Op>
  void add(void (*kernel)(Queue&, const Op&), const char* action = "launching a kernel") {
    add_call<Op>(action, [kernel, &queue = resources_.queue](const Op& op) { kernel(queue, op); });
  }

  /// For any callable. If it hangs, the watchdog says that it was "stuck while <action>".
  template <class Op, class Kernel>
  void add_call(const char* action, Kernel kernel) {
    device_.add_op<Op>([this, action, kernel](const Op& op) { run_in_scope(action, [&] { kernel(op); }); });
  }

  /// Makes an object for kernels to share. It is destroyed before the resources are.
  template <class State, class... Arguments>
  [[nodiscard]] State& make_state(Arguments&&... arguments) {
    const auto state = std::make_shared<State>(std::forward<Arguments>(arguments)...);
    states_.push_back(state);
    return *state;
  }

 private:
  void run_in_scope(const char* action, const std::function<void()>& call) const;

  compute::Device& device_;
  Resources resources_;
  std::vector<std::shared_ptr<void>> states_;
};

}  // namespace troupe::gpu
