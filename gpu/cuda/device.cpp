#include "device.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <optional>
#include <thread>
#include <utility>

#include "attention.hpp"
#include "collectives.hpp"
#include "context.hpp"
#include "errors.hpp"
#include "kernels/kernels.hpp"
#include "linear.hpp"

namespace troupe::gpu {
namespace {

using compute::Event;
using compute::Stream;

class GpuDevice final : public CudaDevice {
 public:
  GpuDevice(const GpuInfo& gpu, Warn warn)
      : context_{gpu, *watchdog_},
        queue_{context_.stream(Stream::Compute), context_.multiprocessors()},
        matmul_{queue_},
        linear_{queue_, matmul_, gpu.compute_capability},
        attention_{queue_, matmul_, gpu.compute_capability, warn},
        warn_{std::move(warn)} {}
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
    const Scope scope{context_, "recording an event"};
    check_cuda(cudaEventRecord(context_.event(event), context_.stream(stream)), "cannot record an event");
  }

  void wait(Stream stream, Event event) override {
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

  std::string introduce(compute::Rank rank) override { return introduce_to_nccl(context_, rank, warn_); }

  std::unique_ptr<compute::Collective> join(compute::Rank rank, std::span<const std::string> introductions,
                                            std::chrono::milliseconds timeout) override {
    watchdog_->start(timeout);
    return join_nccl_group(context_, rank, introductions, timeout);
  }

  std::unique_ptr<compute::Collective> alone(std::chrono::milliseconds timeout) override {
    watchdog_->start(timeout);
    return make_lone_collective(*this, timeout);
  }

 protected:
  void copy_bytes(Stream stream, const void* from, void* to, std::size_t bytes) override {
    const Scope scope{context_, "copying memory"};
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context_.stream(stream)), "cannot copy");
  }

  void launch(const compute::Zero& kernel) override {
    if (kernel.target.size() == 0) return;
    const Scope scope{context_, "clearing memory"};
    check_cuda(cudaMemsetAsync(kernel.target.data, 0, kernel.target.bytes(), queue_.stream()),
               "cannot clear memory");
  }
  void launch(const compute::Convert& kernel) override { run_kernel(kernel); }
  void launch(const compute::Add& kernel) override { run_kernel(kernel); }
  void launch(const compute::Sum& kernel) override { run_kernel(kernel); }
  void launch(const compute::Embed& kernel) override { run_kernel(kernel); }
  void launch(const compute::EmbedBackward& kernel) override { run_kernel(kernel); }
  void launch(const compute::LayerNorm& kernel) override { run_kernel(kernel); }
  void launch(const compute::LayerNormBackward& kernel) override { run_kernel(kernel); }
  void launch(const compute::CrossEntropy& kernel) override { run_kernel(kernel); }
  void launch(const compute::AdamW& kernel) override { run_kernel(kernel); }
  void launch(const compute::CopyColumns& kernel) override { run_kernel(kernel); }
  void launch(const compute::SwiGlu& kernel) override { run_kernel(kernel); }
  void launch(const compute::SwiGluBackward& kernel) override { run_kernel(kernel); }
  void launch(const compute::Rotate& kernel) override { run_kernel(kernel); }
  void launch(const compute::RotateBackward& kernel) override { run_kernel(kernel); }
  void launch(const compute::FillCache& kernel) override { run_kernel(kernel); }
  void launch(const compute::CachedAttention& kernel) override { run_kernel(kernel); }
  void launch(const compute::Linear& kernel) override { run_on(linear_, kernel); }
  void launch(const compute::LinearBackward& kernel) override { run_on(linear_, kernel); }
  void launch(const compute::Attention& kernel) override { run_on(attention_, kernel); }
  void launch(const compute::AttentionBackward& kernel) override { run_on(attention_, kernel); }

 private:
  using Scope = GpuContext::Scope;

  void run_kernel(const auto& kernel) {
    const Scope scope{context_, "launching a kernel"};
    kernels::run(queue_, kernel);
  }

  void run_on(auto& layers, const auto& kernel) {
    const Scope scope{context_, "calling cuBLAS or cuDNN"};
    layers.run(kernel);
  }

  std::shared_ptr<Watchdog> watchdog_ = std::make_shared<Watchdog>();
  std::optional<Watchdog::Call> closing_;  ///< Lasts while the members below are destroyed.
  GpuContext context_;
  Queue queue_;
  Matmul matmul_;
  LinearLayers linear_;
  AttentionLayers attention_;
  Warn warn_;
};

}  // namespace

std::unique_ptr<CudaDevice> make_cuda_device(const GpuInfo& gpu, Warn warn) {
  return std::make_unique<GpuDevice>(gpu, std::move(warn));
}

}  // namespace troupe::gpu
