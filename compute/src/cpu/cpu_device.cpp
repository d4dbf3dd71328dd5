#include <troupe/compute/cpu_device.hpp>
#include <troupe/runtime/error.hpp>

#include "cpu/cpu_context.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <initializer_list>
#include <thread>

namespace troupe::compute {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::size_t threads) : cpu_{.threads = threads} {}

  [[nodiscard]] std::string name() const override {
    return std::string{"CPU ("} + cpu_.math->instruction_set + ", " + std::to_string(cpu_.threads) +
           (cpu_.threads == 1 ? " thread)" : " threads)");
  }

  Buffer allocate(std::size_t bytes, Memory /*memory*/) override { return allocate_on_host(bytes); }

  // Work is done when it is queued, so there is nothing to order.
  Event make_event() override { return Event{}; }
  void record(Stream /*stream*/, Event /*event*/) override {}
  void wait(Stream /*stream*/, Event /*event*/) override {}
  void synchronize(Event /*event*/, std::chrono::milliseconds /*timeout*/) override {}

 protected:
  void copy_bytes(Stream /*stream*/, const void* from, void* to, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void launch(const Zero& kernel) override {
    cpu_.in_parallel(kernel.target.bytes(), [&](Share share) {
      std::fill_n(static_cast<std::byte*>(kernel.target.data) + share.begin, share.size(), std::byte{});
    });
  }
  void launch(const Convert& kernel) override { run_on_cpu(cpu_, kernel); }
  void launch(const Add& kernel) override { run_on_cpu(cpu_, kernel); }
  void launch(const Sum& kernel) override { run_on_cpu(cpu_, kernel); }
  void launch(const Embed& kernel) override { run_on_cpu(cpu_, kernel); }
  void launch(const AdamW& kernel) override { run_on_cpu(cpu_, kernel); }
  void launch(const CopyColumns& kernel) override { run_on_cpu(cpu_, kernel); }
  void launch(const FillCache& kernel) override { run_on_cpu(cpu_, kernel); }

  void launch(const EmbedBackward& kernel) override { run_as_f32(kernel, {&EmbedBackward::d_output}, {}); }
  void launch(const LayerNorm& kernel) override {
    using K = LayerNorm;
    run_as_f32(kernel, {&K::input, &K::weight, &K::bias}, {&K::output});
  }
  void launch(const LayerNormBackward& kernel) override {
    using K = LayerNormBackward;
    run_as_f32(kernel, {&K::input, &K::weight, &K::d_output, &K::d_residual}, {&K::d_input});
  }
  void launch(const Linear& kernel) override {
    using K = Linear;
    if (kernel.input.rows <= most_thin_rows) {
      run_as_f32(kernel, {&K::input, &K::bias, &K::residual}, {&K::pre_gelu, &K::output});
    } else {
      run_as_f32(kernel, {&K::input, &K::weight, &K::bias, &K::residual}, {&K::pre_gelu, &K::output});
    }
  }
  void launch(const LinearBackward& kernel) override {
    using K = LinearBackward;
    run_as_f32(kernel, {&K::input, &K::weight, &K::input_pre_gelu, &K::d_output}, {&K::d_input});
  }
  void launch(const Attention& kernel) override {
    run_as_f32(kernel, {&Attention::qkv}, {&Attention::output});
  }
  void launch(const AttentionBackward& kernel) override {
    using K = AttentionBackward;
    run_as_f32(kernel, {&K::qkv, &K::output, &K::d_output}, {&K::d_qkv});
  }
  void launch(const CrossEntropy& kernel) override {
    run_as_f32(kernel, {&CrossEntropy::logits}, {&CrossEntropy::d_logits});
  }
  void launch(const SwiGlu& kernel) override { run_as_f32(kernel, {&SwiGlu::input}, {&SwiGlu::output}); }
  void launch(const SwiGluBackward& kernel) override {
    using K = SwiGluBackward;
    run_as_f32(kernel, {&K::input, &K::d_output}, {&K::d_input});
  }
  void launch(const Rotate& kernel) override { run_as_f32(kernel, {&Rotate::grouped}, {&Rotate::qkv}); }
  void launch(const RotateBackward& kernel) override {
    run_as_f32(kernel, {&RotateBackward::d_qkv}, {&RotateBackward::d_grouped});
  }
  void launch(const CachedAttention& kernel) override {
    run_as_f32(kernel, {&CachedAttention::qkv}, {&CachedAttention::output});
  }

 private:
  template <class Kernel>
  using Members = std::initializer_list<Tensor Kernel::*>;

  /// Runs a kernel with F32 copies in place of those of its inputs and outputs that are BF16.
  template <class Kernel>
  void run_as_f32(const Kernel& kernel, Members<Kernel> inputs, Members<Kernel> outputs) {
    Kernel wide = kernel;
    std::size_t used = 0;
    const auto widen = [&](Tensor& tensor) {
      if (tensor.type != DType::BF16 || !tensor.present()) return false;
      tensor = {copies_.at(used++).take(tensor.size()).data(), DType::F32, tensor.rows, tensor.cols};
      return true;
    };
    for (const auto input : inputs) {
      if (widen(wide.*input)) run_on_cpu(cpu_, Convert{kernel.*input, wide.*input});
    }
    for (const auto output : outputs) widen(wide.*output);
    run_on_cpu(cpu_, wide);
    for (const auto output : outputs) {
      if ((wide.*output).type != (kernel.*output).type)
        run_on_cpu(cpu_, Convert{wide.*output, kernel.*output});
    }
  }

  CpuContext cpu_;
  std::array<Scratch, 6> copies_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(std::size_t threads) {
  if (threads == 0) throw InvalidArgument{"a CPU device needs at least 1 thread"};
  return std::make_unique<CpuDevice>(threads);
}

std::size_t usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return std::max(1U, std::thread::hardware_concurrency());
  return static_cast<std::size_t>(CPU_COUNT(&allowed));
}

}  // namespace troupe::compute
