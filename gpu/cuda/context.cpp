#include "context.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <utility>

#include "errors.hpp"

namespace troupe::gpu {
namespace {

cudaDeviceProp properties_of(int ordinal) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, ordinal), "cannot read a GPU's properties");
  return properties;
}

/// As NVML spells it.
std::string spell_uuid(const cudaUUID_t& uuid) {
  std::string text = "GPU-";
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

}  // namespace

int ordinal_of(const GpuInfo& gpu) {
  int count = 0;
  check_cuda(cudaGetDeviceCount(&count), "cannot start CUDA");
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (spell_uuid(properties_of(ordinal).uuid) == gpu.uuid) return ordinal;
  }
  throw Unsupported{
      fmt::format("the driver lists GPU {} ({}), but CUDA does not. It may be in MIG mode, or "
                  "CUDA may number GPUs otherwise; name it by UUID in CUDA_VISIBLE_DEVICES",
                  gpu.index, gpu.uuid)};
}

GpuContext::GpuContext(GpuInfo gpu, Watchdog& watchdog)
    : watchdog_{watchdog}, gpu_{std::move(gpu)}, ordinal_{ordinal_of(gpu_)} {
  make_current();
  multiprocessors_ = static_cast<unsigned>(properties_of(ordinal_).multiProcessorCount);
  // In the order of compute::Stream. A collective's few blocks must not queue behind a kernel's thousands.
  for (const Priority priority : {Priority::Normal, Priority::Normal, Priority::Highest}) {
    streams_.push_back(make_stream(priority));
  }
}

void GpuContext::make_current() const { check_cuda(cudaSetDevice(ordinal_), "cannot use the GPU"); }

bool GpuContext::has_finished(cudaEvent_t event) const {
  const Scope scope{*this, "asking whether the GPU has finished"};
  const cudaError_t status = cudaEventQuery(event);
  if (status == cudaErrorNotReady) return false;
  check_cuda(status, "work on the GPU failed");
  return true;
}

cudaStream_t GpuContext::stream(compute::Stream stream) const {
  return streams_.at(static_cast<std::size_t>(stream)).get();
}

compute::Event GpuContext::make_event() {
  const Scope scope{*this, "making an event"};
  events_.push_back(make_cuda_event());
  return static_cast<compute::Event>(events_.size() - 1);
}

cudaEvent_t GpuContext::event(compute::Event event) const {
  const auto index = static_cast<std::size_t>(event);
  if (index >= events_.size()) throw InvalidArgument{fmt::format("event {} is not of this device", index)};
  return events_[index].get();
}

}  // namespace troupe::gpu
