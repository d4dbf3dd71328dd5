#include <troupe/compute/cpu_device.hpp>
#include <troupe/runtime/error.hpp>

#include "cpu/cpu_ops.hpp"

#include "all_ops.hpp"

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <thread>

namespace troupe::compute {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::size_t threads) : cpu_{.threads = threads} {
    CpuOps ops{*this, cpu_};
    add_all_ops(ops);
  }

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

 private:
  CpuContext cpu_;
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
