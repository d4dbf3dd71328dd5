#pragma once

#include <troupe/compute/collective.hpp>

#include <array>
#include <chrono>
#include <span>

namespace troupe::train::nn {

/// How long the host waits for a device that works alone.
inline constexpr std::chrono::minutes device_timeout{10};

/// Moves a program's inputs and outputs through pinned memory, in the order of its kernels. The host may run
/// a few uploads ahead of the device, and then waits.
class HostTransfers {
 public:
  /// No upload is larger than `most_bytes`. `collective` may be null.
  HostTransfers(compute::Device& device, compute::Collective* collective, std::size_t most_bytes);

  /// An upload is `begin_upload`, any number of `send`, and `end_upload`.
  void begin_upload();
  /// `numbers` holds as many bytes as `target`, and can be changed at once.
  void send(const void* numbers, const compute::Tensor& target);
  void end_upload();

  /// Blocks. The result is valid until the next call.
  [[nodiscard]] std::span<const float> download(const compute::Tensor& source);
  /// Blocks until the kernels so far have run.
  void wait_for_kernels();

 private:
  struct Staging {
    compute::Buffer memory;
    compute::Event sent{};
  };

  void wait_for(compute::Event event);

  compute::Device& device_;
  compute::Collective* collective_;
  std::array<Staging, 4> uploads_;
  std::size_t current_ = 0;
  std::size_t used_bytes_ = 0;
  compute::Buffer download_;
  compute::Event done_;
};

}  // namespace troupe::train::nn
