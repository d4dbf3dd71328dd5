#include "device.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <optional>
#include <thread>
#include <utility>

#include "collectives.hpp"
#include "context.hpp"
#include "cuda_ops.hpp"
#include "errors.hpp"
#include "gemm.hpp"

#include "all_ops.hpp"

namespace troupe::gpu {
namespace {

using compute::Event;
using compute::Stream;

/// Whether the memory is the host's, and not pinned.
bool is_pageable_memory(const void* address) {
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, address), "cannot look up an address");
  return attributes.type == cudaMemoryTypeUnregistered;
}

class GpuDevice final : public CudaDevice {
 public:
  GpuDevice(const GpuInfo& gpu, Warn warn)
      : context_{gpu, *watchdog_},
        queue_{context_.stream(Stream::Compute), context_.multiprocessors()},
        gemm_{queue_},
        ops_{*this, {context_, queue_, gemm_, gpu.compute_capability, std::move(warn)}} {
    kernels::add_all_ops(ops_);
  }
  GpuDevice(const GpuDevice&) = delete;
  GpuDevice& operator=(const GpuDevice&) = delete;
  ~GpuDevice() override { closing_.emplace(*watchdog_, "closing the GPU"); }

  [[nodiscard]] std::string name() const override {
    return fmt::format("GPU {} ({})", context_.gpu().index, context_.gpu().name);
  }

  compute::Buffer allocate(std::size_t bytes, compute::Memory memory) override {
    const Scope scope{context_, "allocating memory"};
    const auto buffer = std::make_shared<compute::Buffer>(allocate_buffer(bytes, memory));
    // Freeing waits for all the GPU's work, and may come after this device has gone.
    return {address_of(*buffer), bytes, [buffer, watchdog = watchdog_](void* /*data*/) {
              const Watchdog::Call call{*watchdog, "freeing memory"};
              *buffer = {};
            }};
  }

  Event make_event() override { return context_.make_event(); }

  void record(Stream stream, Event event) override {
    refuse_in_graph("records an event");
    const Scope scope{context_, "recording an event"};
    check_cuda(cudaEventRecord(context_.event(event), context_.stream(stream)), "cannot record an event");
  }

  void wait(Stream stream, Event event) override {
    refuse_in_graph("waits for an event");
    const Scope scope{context_, "queueing a wait for an event"};
    check_cuda(cudaStreamWaitEvent(context_.stream(stream), context_.event(event), 0),
               "cannot wait for an event");
  }

  void synchronize(Event event, std::chrono::milliseconds timeout) override {
    const auto start = std::chrono::steady_clock::now();
    while (!context_.has_finished(context_.event(event))) {
      if (elapsed_since(start) >= timeout) {
        watchdog_->note_timeout(timeout);
        throw Timeout{fmt::format("{} has not finished its work after {} ms", name(), timeout.count())};
      }
      std::this_thread::sleep_for(poll_interval);
    }
  }

  std::string introduce(compute::Rank rank) override {
    if (!nccl_settings_chosen_) choose_nccl_settings(ops_.resources().warn);
    nccl_settings_chosen_ = true;
    return introduce_to_nccl(context_, rank);
  }

  std::unique_ptr<compute::Collective> join(compute::Rank rank, std::span<const std::string> introductions,
                                            std::chrono::milliseconds timeout) override {
    watchdog_->start(timeout);
    return join_nccl_group(context_, working_groups(), rank, introductions, timeout);
  }

  std::unique_ptr<compute::Collective> alone(std::chrono::milliseconds timeout) override {
    watchdog_->start(timeout);
    return make_single_rank_collective(*this, working_groups(), timeout);
  }

 protected:
  void copy_bytes(Stream stream, const void* from, void* to, std::size_t bytes) override {
    const Scope scope{context_, "copying memory"};
    if (stream != Stream::Compute) refuse_in_graph("copies on another stream");
    if (queue_.is_capturing() && (is_pageable_memory(from) || is_pageable_memory(to)))
      refuse_in_graph("copies ordinary host memory");
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context_.stream(stream)), "cannot copy");
  }

 private:
  using Scope = GpuContext::Scope;

  /// For work that a graph would leave out or get wrong. Replay catches the error, and does without a graph.
  void refuse_in_graph(const char* action) const {
    if (queue_.is_capturing()) throw InternalError{fmt::format("it {}", action)};
  }

  /// A new group does not inherit the failure of earlier ones.
  [[nodiscard]] std::shared_ptr<DeviceGroups> working_groups() {
    if (!groups_ || groups_->has_failed()) groups_ = std::make_shared<DeviceGroups>();
    return groups_;
  }

  std::shared_ptr<Watchdog> watchdog_ = std::make_shared<Watchdog>();
  std::optional<Watchdog::Call> closing_;  ///< Lasts while the members below are destroyed.
  GpuContext context_;
  Queue queue_;
  GemmEngine gemm_;
  CudaOps ops_;
  std::shared_ptr<DeviceGroups> groups_;
  bool nccl_settings_chosen_ = false;
};

}  // namespace

std::unique_ptr<CudaDevice> make_cuda_device(const GpuInfo& gpu, Warn warn) {
  return std::make_unique<GpuDevice>(gpu, std::move(warn));
}

}  // namespace troupe::gpu
