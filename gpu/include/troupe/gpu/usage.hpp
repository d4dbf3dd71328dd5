#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace troupe::gpu {

class Nvml;

/// What the driver does not tell is left empty or zero.
struct Reading {
  std::optional<double> load_percent;  ///< The share of its last period in which a kernel ran.
  std::uint64_t used_bytes = 0;
  std::uint64_t total_bytes = 0;
  std::map<int, std::uint64_t> bytes_by_pid;  ///< Inside a container these may be the host's pids.
};

/// Reads GPUs' load and memory through NVML, which it opens on first use. It creates no CUDA context, and
/// does not throw. For one thread at a time.
class UsageMeter {
 public:
  UsageMeter();
  UsageMeter(const UsageMeter&) = delete;
  UsageMeter& operator=(const UsageMeter&) = delete;
  ~UsageMeter();

  /// Reads the GPU with this UUID. For an unknown UUID, or without a driver, it returns an empty Reading.
  [[nodiscard]] Reading read(const std::string& uuid);

 private:
  std::unique_ptr<Nvml> nvml_;
};

}  // namespace troupe::gpu
