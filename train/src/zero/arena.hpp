#pragma once

#include <troupe/compute/device.hpp>

#include <vector>

namespace troupe::train {

/// Owns the tensors that are set aside before the first step, and lives as long as they are used.
class Arena {
 public:
  explicit Arena(compute::Device& device) : device_{device} {}

  [[nodiscard]] compute::Device& device() const { return device_; }

  /// Uninitialised and aligned.
  [[nodiscard]] compute::Tensor take(compute::DType type, std::size_t rows, std::size_t cols,
                                     compute::Memory memory = compute::Memory::Device) {
    buffers_.push_back(device_.allocate(rows * cols * size_of(type), memory));
    return buffers_.back().tensor(type, rows, cols);
  }

 private:
  compute::Device& device_;
  std::vector<compute::Buffer> buffers_;
};

}  // namespace troupe::train
