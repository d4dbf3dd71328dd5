#include <troupe/gpu/discovery.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <cstdlib>
#include <utility>

#include "nvml.hpp"

namespace troupe::gpu {
namespace {

GpuInfo describe_gpu(const Nvml& nvml, unsigned index) {
  Nvml::Gpu gpu = nvml.gpu(index);
  GpuInfo info{.uuid = nvml.text("nvmlDeviceGetUUID", gpu),
               .name = nvml.text("nvmlDeviceGetName", gpu),
               .index = index};
  nvml.call("nvmlDeviceGetCudaComputeCapability", gpu, &info.compute_capability.major,
            &info.compute_capability.minor);
  Nvml::Memory memory{};
  nvml.call("nvmlDeviceGetMemoryInfo", gpu, &memory);
  info.memory_bytes = memory.total;
  info.free_memory_bytes = memory.free;
  return info;
}

Inventory take_inventory(const Nvml& nvml) {
  Inventory inventory{.driver_release = nvml.text("nvmlSystemGetDriverVersion")};
  int cuda_code = 0;
  nvml.call("nvmlSystemGetCudaDriverVersion", &cuda_code);
  inventory.driver_cuda = Version::of_cuda(cuda_code);

  const unsigned count = nvml.gpu_count();
  for (unsigned index = 0; index < count; ++index) {
    try {
      inventory.gpus.push_back(describe_gpu(nvml, index));
    } catch (const Unsupported& error) {  // One GPU that is lost or forbidden must not hide the others.
      inventory.left_out.push_back(fmt::format("GPU {} cannot be used ({}).", index, error.what()));
    }
  }
  if (inventory.gpus.empty()) {
    inventory.why_empty = count == 0 ? "The NVIDIA driver sees no GPU." : inventory.left_out.front();
  }
  return inventory;
}

bool has_peer_access(const Nvml& nvml, unsigned from, unsigned to) {
  constexpr int reading = 0;  // NVML_P2P_CAPS_INDEX_READ
  constexpr int writing = 1;  // NVML_P2P_CAPS_INDEX_WRITE
  constexpr int ok = 0;       // NVML_P2P_STATUS_OK
  for (const int capability : {reading, writing}) {
    int status = ok;
    nvml.call("nvmlDeviceGetP2PStatus", nvml.gpu(from), nvml.gpu(to), capability, &status);
    if (status != ok) return false;
  }
  return true;
}

}  // namespace

bool all_gpus_have_peer_access() {
  try {
    const Nvml nvml;
    const unsigned count = nvml.gpu_count();
    for (unsigned from = 0; from < count; ++from) {
      for (unsigned to = 0; to < count; ++to) {
        if (from != to && !has_peer_access(nvml, from, to)) return false;
      }
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

Inventory discover() {
  try {
    Inventory inventory = take_inventory(Nvml{});
    const char* visible_devices = std::getenv("CUDA_VISIBLE_DEVICES");
    return visible_devices ? keep_visible(std::move(inventory), visible_devices) : inventory;
  } catch (const NotFound& error) {
    return {.why_empty = fmt::format("No NVIDIA driver was found ({}).", error.what())};
  } catch (const Error& error) {
    return {.why_empty = fmt::format("The NVIDIA driver does not answer ({}).", error.what())};
  }
}

}  // namespace troupe::gpu
