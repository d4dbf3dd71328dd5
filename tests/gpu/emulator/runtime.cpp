// The part of the CUDA runtime that Troupe calls. Streams only collect work; it runs when the host asks
// about it, and the stream whose turn is first always runs as far as its events let it.

#include <troupe/gpu/discovery.hpp>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <ranges>
#include <thread>
#include <vector>

#include "emulator.hpp"
#include "graphs.hpp"
#include "tracing.hpp"

// NOLINTBEGIN(readability-identifier-naming): CUDA's headers declare these.
struct CUstream_st {
  std::deque<std::function<bool()>> work;
};

struct CUevent_st {
  std::shared_ptr<bool> reached = std::make_shared<bool>(true);
};
// NOLINTEND(readability-identifier-naming)

namespace troupe::emulator {
namespace {

constexpr std::size_t emulated_memory_bytes = std::size_t{1} << 30U;
constexpr std::size_t most_queued = 1024;
constexpr std::align_val_t allocation_alignment{256};

/// Filling and hiding anything larger, such as cuBLAS's workspace, would take most of a test's time.
constexpr std::size_t largest_guarded = std::size_t{8} << 20U;

struct Allocation {
  std::size_t bytes;
  bool on_device;
};

thread_local int current_ordinal = 0;
std::mutex runtime_mutex;
std::atomic<int> launches_under_way = 0;
std::list<CUstream_st> streams;
std::map<std::byte*, Allocation, std::less<>> allocations;

void show_device_memory([[maybe_unused]] bool shown) {
#ifdef __SANITIZE_ADDRESS__
  for (const auto& [start, allocation] : allocations) {
    if (!allocation.on_device || allocation.bytes > largest_guarded) continue;
    (shown ? __asan_unpoison_memory_region : __asan_poison_memory_region)(start, allocation.bytes);
  }
#endif
}

bool run_next(CUstream_st& stream) {
  if (stream.work.empty()) return false;
  if (controls().sticky_error == cudaSuccess && !stream.work.front()()) return false;
  stream.work.pop_front();
  return true;
}

/// Runs work until `done()`, and returns that, or until every stream is idle or stuck.
bool run_until(const std::function<bool()>& done) {
  const std::scoped_lock lock{runtime_mutex};
  if (done()) return true;
  ++counts().host_waits;
  show_device_memory(true);
  while (!done() && (controls().reversed ? std::ranges::any_of(std::views::reverse(streams), run_next)
                                         : std::ranges::any_of(streams, run_next))) {
  }
  show_device_memory(false);
  return done();
}

void block_until(const std::function<bool()>& done) {
  while (!run_until(done)) std::this_thread::sleep_for(std::chrono::microseconds{100});
}

bool all_streams_idle() {
  return std::ranges::all_of(streams, [](const CUstream_st& stream) { return stream.work.empty(); });
}

/// Unregistered if the bytes are outside all memory that CUDA handed out.
cudaMemoryType memory_type_of(const void* data, std::size_t bytes) {
  const std::scoped_lock lock{runtime_mutex};
  const auto* start = static_cast<const std::byte*>(data);
  auto after = allocations.upper_bound(start);
  if (after == allocations.begin()) return cudaMemoryTypeUnregistered;
  const auto& [base, allocation] = *--after;
  if (start >= base + allocation.bytes) return cudaMemoryTypeUnregistered;
  require(start + bytes <= base + allocation.bytes, "a copy stays inside its allocation");
  return allocation.on_device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
}

bool is_pageable(const void* data, std::size_t bytes) {
  return memory_type_of(data, bytes) == cudaMemoryTypeUnregistered;
}

cudaError_t allocate_memory(void** data, std::size_t bytes, bool on_device) {
  if (breaks_capture()) return cudaErrorStreamCaptureUnsupported;
  if (bytes > emulated_memory_bytes) return cudaErrorMemoryAllocation;
  if (controls().sticky_error != cudaSuccess) return controls().sticky_error;
  const std::scoped_lock lock{runtime_mutex};
  *data = ::operator new(bytes, allocation_alignment);
  if (bytes <= largest_guarded) std::memset(*data, 0xFF, bytes);
  allocations[static_cast<std::byte*>(*data)] = {bytes, on_device};
  show_device_memory(false);
  ++counts().creations;
  counts().largest_allocation = std::max(counts().largest_allocation.load(), bytes);
  return cudaSuccess;
}

cudaError_t free_memory(void* data, bool on_device) {
  if (breaks_capture()) return cudaErrorStreamCaptureUnsupported;
  wait_for_all_streams();
  const std::scoped_lock lock{runtime_mutex};
  const auto node = allocations.extract(static_cast<std::byte*>(data));
  require(node && node.mapped().on_device == on_device, "memory is freed once, by the function for its kind");
  ::operator delete(data, allocation_alignment);
  return controls().sticky_error;
}

}  // namespace

Controls& controls() {
  static Controls instance{.reversed = std::getenv("EMULATOR_REVERSED") != nullptr};
  return instance;
}

Counts& counts() {
  static Counts instance;
  return instance;
}

void enqueue(cudaStream_t stream, std::function<bool()> work, const char* name) {
  work = traced(std::move(work), name);
  require(stream != nullptr, "Troupe does not use the default stream");
  if (is_being_captured(stream)) {
    add_to_capture(std::move(work));
    return;
  }
  ++launches_under_way;
  block_until([&] { return stream->work.size() < most_queued; });
  --launches_under_way;
  const std::scoped_lock lock{runtime_mutex};
  stream->work.push_back(std::move(work));
}

cudaError_t status_of(cudaStream_t stream) {
  if (controls().sticky_error != cudaSuccess) return controls().sticky_error;
  return is_being_captured(stream) && capture_is_broken() ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

void wait_for_all_streams() { block_until(all_streams_idle); }

void add_device_memory(void* start, std::size_t bytes) {
  const std::scoped_lock lock{runtime_mutex};
  allocations[static_cast<std::byte*>(start)] = {bytes, true};
  show_device_memory(false);
}

void remove_device_memory(void* start) {
  const std::scoped_lock lock{runtime_mutex};
  show_device_memory(true);
  allocations.erase(static_cast<std::byte*>(start));
  show_device_memory(false);
}

unsigned current_gpu() {
  cudaDeviceProp properties{};
  cudaGetDeviceProperties(&properties, current_ordinal);
  return static_cast<unsigned char>(properties.uuid.bytes[0]);
}

void hang_if_chosen(std::string_view function) {
  while (function == controls().hanging_function.load()) std::this_thread::sleep_for(std::chrono::hours{1});
}

void rule_broken(const char* rule) {
  std::fprintf(stderr, "emulator: this rule was broken: %s\n", rule);
  std::abort();
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* cudaGetErrorString(cudaError_t /*error*/) { return "an emulated failure"; }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(gpu::discover().gpus.size());
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

/// The GPUs are those of the stand-in NVML, in the opposite order.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  const std::vector<gpu::GpuInfo> gpus = gpu::discover().gpus;
  *properties = {};
  properties->multiProcessorCount = 2;
  properties->uuid.bytes[0] = static_cast<char>(gpus.at(gpus.size() - 1 - ordinal).index);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = current_ordinal;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  current_ordinal = ordinal;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, std::size_t bytes) { return allocate_memory(data, bytes, true); }
cudaError_t cudaMallocHost(void** data, std::size_t bytes) { return allocate_memory(data, bytes, false); }
cudaError_t cudaFree(void* data) {
  hang_if_chosen(__func__);
  return free_memory(data, true);
}
cudaError_t cudaFreeHost(void* data) { return free_memory(data, false); }

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = emulated_memory_bytes;
  return controls().sticky_error;
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t stream) {
  hang_if_chosen(__func__);
  require(!is_pageable(data, bytes), "cudaMemsetAsync takes CUDA's memory");
  enqueue(stream, [=] { return std::memset(data, value, bytes) != nullptr; }, "memset");
  return status_of(stream);
}

cudaError_t cudaMemset2DAsync(void* data, std::size_t pitch, int value, std::size_t width, std::size_t height,
                              cudaStream_t stream) {
  require(height > 0 && width <= pitch && !is_pageable(data, (height - 1) * pitch + width),
          "cudaMemset2DAsync takes rows of CUDA's memory that fit their pitch");
  const auto fill = [=] {
    for (std::size_t row = 0; row < height; ++row)
      std::memset(static_cast<std::byte*>(data) + row * pitch, value, width);
    return true;
  };
  enqueue(stream, fill, "memset");
  return status_of(stream);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {};
  attributes->type = memory_type_of(address, 0);
  return controls().sticky_error;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  require(kind == cudaMemcpyDefault, "the emulator infers a copy's direction");
  const bool blocks = is_pageable(from, bytes) || is_pageable(to, bytes);
  require(!blocks || !is_being_captured(stream), "a graph does not keep the address of pageable memory");
  enqueue(stream, [=] { return std::memcpy(to, from, bytes) != nullptr; }, "memcpy");
  if (blocks) block_until([&] { return stream->work.empty(); });
  return status_of(stream);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return controls().sticky_error;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  require(flags == cudaStreamNonBlocking, "the emulator has no streams that wait for the default one");
  const std::scoped_lock lock{runtime_mutex};
  *stream = &streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  require(!is_being_captured(stream), "a capture is ended before its stream is destroyed");
  hang_if_chosen(__func__);
  wait_for_all_streams();
  const std::scoped_lock lock{runtime_mutex};
  streams.remove_if([&](const CUstream_st& other) { return &other == stream; });
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  require(stream == nullptr, "the emulator answers only for the default stream, which is idle");
  if (breaks_capture()) return cudaErrorStreamCaptureUnsupported;
  return controls().sticky_error;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  ++counts().creations;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  hang_if_chosen(__func__);
  require(!is_being_captured(stream), "the emulator does not capture events");
  event->reached = std::make_shared<bool>(false);
  enqueue(stream, [reached = event->reached] { return *reached = true; });
  return controls().sticky_error;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (is_being_captured(stream) && breaks_capture()) return cudaErrorStreamCaptureIsolation;
  enqueue(stream, [reached = event->reached] { return *reached; });
  return controls().sticky_error;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  hang_if_chosen(__func__);
  if (breaks_capture()) return cudaErrorStreamCaptureUnsupported;
  // A real driver may hold its lock for as long as a launch is blocked.
  while (launches_under_way > 0) std::this_thread::yield();
  const bool reached = run_until([&] { return *event->reached; });
  if (controls().sticky_error != cudaSuccess) return controls().sticky_error;
  return reached ? cudaSuccess : cudaErrorNotReady;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace troupe::emulator
