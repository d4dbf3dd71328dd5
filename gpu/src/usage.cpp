#include <troupe/gpu/usage.hpp>

#include <algorithm>
#include <array>
#include <climits>
#include <span>

#include "nvml.hpp"

namespace troupe::gpu {
namespace {

void read_memory(const Nvml& nvml, Nvml::Gpu gpu, Reading& reading) {
  Nvml::Memory memory{};
  nvml.call("nvmlDeviceGetMemoryInfo", gpu, &memory);
  reading.used_bytes = memory.used;
  reading.total_bytes = memory.total;
}

void read_load(const Nvml& nvml, Nvml::Gpu gpu, Reading& reading) {
  struct Utilization {
    unsigned gpu;
    unsigned memory;
  } utilization{};
  nvml.call("nvmlDeviceGetUtilizationRates", gpu, &utilization);
  reading.load_percent = utilization.gpu;
}

void read_processes(const Nvml& nvml, Nvml::Gpu gpu, Reading& reading) {
  struct Process {
    unsigned pid;
    unsigned long long bytes;  ///< All ones if it is not known.
    unsigned gpu_instance;
    unsigned compute_instance;
  };
  std::array<Process, 256> processes{};
  auto count = static_cast<unsigned>(processes.size());
  nvml.call("nvmlDeviceGetComputeRunningProcesses_v3", gpu, &count, processes.data());
  for (const Process& process : std::span{processes}.first(std::min<std::size_t>(count, processes.size()))) {
    if (process.bytes != ULLONG_MAX) reading.bytes_by_pid[static_cast<int>(process.pid)] += process.bytes;
  }
}

}  // namespace

UsageMeter::UsageMeter() = default;
UsageMeter::~UsageMeter() = default;

Reading UsageMeter::read(const std::string& uuid) {
  Reading reading;
  for (const auto part : {read_memory, read_load, read_processes}) {
    try {
      if (!nvml_) nvml_ = std::make_unique<Nvml>();
      Nvml::Gpu gpu = nullptr;
      nvml_->call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &gpu);
      part(*nvml_, gpu, reading);
    } catch (const Error&) {  // NOLINT(*-empty-catch): with MIG, for one, there is memory but no load.
    }
  }
  return reading;
}

}  // namespace troupe::gpu
