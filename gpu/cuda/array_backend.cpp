#include "array_backend.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <optional>
#include <thread>

#include "context.hpp"
#include "errors.hpp"
#include "handles.hpp"
#include "shareable_memory.hpp"

namespace troupe::gpu {
namespace {

constexpr std::size_t staging_bytes = std::size_t{4} << 20U;

class StreamEvent final : public detail::DeviceEvent {
 public:
  StreamEvent(int ordinal, cudaStream_t stream) : ordinal_{ordinal}, event_{nullptr, cudaEventDestroy} {
    const CurrentGpu current{ordinal_};
    event_ = make_cuda_event();
    check_cuda(cudaEventRecord(event_.get(), stream), "cannot record an event");
  }

  [[nodiscard]] bool has_passed() const override {
    const CurrentGpu current{ordinal_};
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status == cudaErrorNotReady) return false;
    check_cuda(status, "work on the GPU failed");
    return true;
  }

  void await() const {
    while (!has_passed()) std::this_thread::sleep_for(poll_interval);
  }

  void precede(cudaStream_t later) const {
    const CurrentGpu current{ordinal_};
    check_cuda(cudaStreamWaitEvent(later, event_.get(), 0), "cannot make a stream wait");
  }

 private:
  int ordinal_;
  Owned<cudaEvent_t> event_;
};

/// A stream and two pinned buffers, so that the host works on one while the GPU copies the other.
struct Staging {
  Owned<cudaStream_t> stream = make_stream(Priority::Normal);
  std::array<compute::Buffer, 2> buffers{allocate_buffer(staging_bytes, compute::Memory::Host),
                                         allocate_buffer(staging_bytes, compute::Memory::Host)};
};

class ArrayBackend final : public detail::DeviceBackend {
 public:
  explicit ArrayBackend(int ordinal) : ordinal_{ordinal} {
    const CurrentGpu current{ordinal_};
    stream_ = make_stream(Priority::Normal);
    granularity_ = shareable_granularity(ordinal_);
    std::size_t free = 0;
    check_cuda(cudaMemGetInfo(&free, &total_bytes_), "cannot read the size of the GPU's memory");
  }

  [[nodiscard]] int ordinal() const override { return ordinal_; }
  [[nodiscard]] std::uint64_t total_bytes() const override { return total_bytes_; }
  [[nodiscard]] std::uint64_t footprint(std::uint64_t bytes) const override {
    return (std::max<std::uint64_t>(bytes, 1) + granularity_ - 1) / granularity_ * granularity_;
  }
  [[nodiscard]] cudaStream_t stream() const override { return stream_.get(); }

  std::unique_ptr<detail::DeviceMemory> allocate(std::uint64_t bytes) override {
    return allocate_shareable(ordinal_, footprint(bytes));
  }
  std::unique_ptr<detail::DeviceMemory> map(int descriptor, std::uint64_t bytes) override {
    return map_shareable(ordinal_, descriptor, footprint(bytes));
  }

  std::unique_ptr<detail::DeviceEvent> record() override {
    return std::make_unique<StreamEvent>(ordinal_, stream());
  }
  void order(cudaStream_t earlier, cudaStream_t later) override {
    StreamEvent{ordinal_, earlier}.precede(later);
  }

  void copy_on_device(void* to, const void* from, std::size_t bytes) override {
    const CurrentGpu current{ordinal_};
    if (bytes > 0) queue_copy(to, from, bytes, stream());
  }

  void upload(void* to, std::span<const std::byte> from) override {
    const CurrentGpu current{ordinal_};
    const std::lock_guard lock{staging_mutex_};
    std::array<std::optional<StreamEvent>, 2> copied;
    for (std::size_t start = 0, turn = 0; start < from.size(); start += staging_bytes, turn = 1 - turn) {
      const std::size_t count = std::min(staging_bytes, from.size() - start);
      if (copied.at(turn)) copied.at(turn)->await();
      std::memcpy(buffer(turn), &from[start], count);
      queue_copy(static_cast<std::byte*>(to) + start, buffer(turn), count, staging().stream.get());
      copied.at(turn).emplace(ordinal_, staging().stream.get());
    }
    StreamEvent{ordinal_, staging().stream.get()}.await();
  }

  void download(std::span<std::byte> to, const void* from, const detail::DeviceEvent& written) override {
    static_cast<const StreamEvent&>(written)
        .await();  // Before the lock, so that other copies go on meanwhile.
    const CurrentGpu current{ordinal_};
    const std::lock_guard lock{staging_mutex_};
    std::array<std::optional<StreamEvent>, 2> copied;
    const auto count_at = [&](std::size_t start) { return std::min(staging_bytes, to.size() - start); };
    const auto fetch = [&](std::size_t start, std::size_t turn) {
      if (start >= to.size()) return;
      queue_copy(buffer(turn), static_cast<const std::byte*>(from) + start, count_at(start),
                 staging().stream.get());
      copied.at(turn).emplace(ordinal_, staging().stream.get());
    };
    fetch(0, 0);
    for (std::size_t start = 0, turn = 0; start < to.size(); start += staging_bytes, turn = 1 - turn) {
      fetch(start + staging_bytes, 1 - turn);
      copied.at(turn).value().await();
      std::memcpy(&to[start], buffer(turn), count_at(start));
    }
  }

 private:
  static void queue_copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cannot copy a device array");
  }
  Staging& staging() { return staging_ ? *staging_ : staging_.emplace(Staging{}); }
  void* buffer(std::size_t turn) { return address_of(staging().buffers.at(turn)); }

  int ordinal_;
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  std::uint64_t granularity_ = 1;
  std::size_t total_bytes_ = 0;
  std::mutex staging_mutex_;
  std::optional<Staging> staging_;
};

}  // namespace

std::unique_ptr<detail::DeviceBackend> make_array_backend(const GpuInfo& gpu) {
  return std::make_unique<ArrayBackend>(ordinal_of(gpu));
}

}  // namespace troupe::gpu
