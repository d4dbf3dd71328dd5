#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/compute/device.hpp>
#include <troupe/gpu/discovery.hpp>
#include <troupe/gpu/version_rules.hpp>

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

/// Computing on NVIDIA GPUs. The code that needs CUDA is in a module that is loaded on first use, so a
/// program that links Troupe::cuda still starts on a machine without CUDA.
namespace troupe::gpu {

/// A GPU as a Device.
///
/// Once `join` or `alone` has made it a rank, a Watchdog with that timeout ends the process if a call into
/// CUDA or its libraries does not return.
///
/// It may be in several groups at once, with another rank in each. Ranks must then use and close the groups
/// that they share in the same order. When one of the groups fails, they all do, and so they do when a
/// process ends that is in any of them.
class CudaDevice : public compute::Device {
 public:
  /// The first step of forming a group: text that this rank must pass to all the others, by any means.
  /// Rank 0's holds a fresh NCCL id, so it serves one group, and its process must stay until all have joined.
  /// Throws Unsupported if there is no NCCL.
  [[nodiscard]] virtual std::string introduce(compute::Rank rank) = 0;

  /// The second step: takes every rank's introduction, in rank order. It does not wait for the others;
  /// the first operation does. The Collective must not outlive this device.
  /// Throws InvalidArgument, naming the ranks, if two share a GPU or differ in their version of NCCL.
  [[nodiscard]] virtual std::unique_ptr<compute::Collective> join(compute::Rank rank,
                                                                  std::span<const std::string> introductions,
                                                                  std::chrono::milliseconds timeout) = 0;

  /// A group of this device alone, which needs no NCCL.
  [[nodiscard]] virtual std::unique_ptr<compute::Collective> alone(std::chrono::milliseconds timeout) = 0;
};

/// Whether this process can compute on a GPU, and everything that goes into the answer.
struct CudaStatus {
  Inventory inventory;
  std::string module;              ///< The module's file, or why none loaded.
  std::optional<CudaBuild> build;  ///< Empty if no module loaded.
  std::vector<Finding> findings;   ///< From the version rules; empty if no module loaded.
  std::string why_unusable;        ///< Empty if a GPU can be used.
};

/// Creates no CUDA context. Throws only InvalidArgument, for a wrong TROUPE_SKIP_CUDA_CHECK.
[[nodiscard]] CudaStatus examine_cuda();

/// Receives a sentence about something that works, but not as well as it could.
using Warn = std::function<void(const std::string&)>;

/// Writes "warning: <sentence>" to standard error.
void warn_on_stderr(const std::string& sentence);

/// Opens one of the GPUs that `discover` lists. In a worker those are the GPUs of its grant.
/// Throws Unsupported, with the reason and the remedy, if it cannot be used; it never falls back.
[[nodiscard]] std::unique_ptr<CudaDevice> open_cuda_device(std::size_t position = 0,
                                                           Warn warn = warn_on_stderr);

}  // namespace troupe::gpu
