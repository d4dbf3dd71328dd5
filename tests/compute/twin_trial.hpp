#pragma once

#include <troupe/compute/device.hpp>

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

namespace troupe::testing {

/// Makes seeded tensors on one device, and remembers them so that they can be compared afterwards.
class Trial {
 public:
  /// Each tensor starts `misalignment` elements past an aligned address, and ends where its memory ends.
  Trial(compute::Device& device, compute::DType working_type, std::size_t misalignment);

  [[nodiscard]] compute::Device& device() const { return device_; }

  [[nodiscard]] compute::DType working_type() const { return working_type_; }

  /// Values of the working type, spread evenly over [-limit, limit].
  compute::Tensor working(std::size_t rows, std::size_t cols, float limit = 1);
  /// Values of any floating type, spread evenly over [low, high].
  compute::Tensor uniform(compute::DType type, std::size_t rows, std::size_t cols, float low = -1,
                          float high = 1);
  /// Integers from -1, which marks padding, to limit - 1.
  compute::Tensor indices(std::size_t count, std::size_t limit);
  compute::Tensor upload(compute::DType type, std::size_t rows, std::size_t cols,
                         const std::vector<float>& values);
  /// Of the working type, and left out of the comparison, as for a layout that is the device's own. It starts
  /// with `values`, or else with NaNs.
  compute::Tensor opaque(std::size_t rows, std::size_t cols, std::vector<float> values = {});

  [[nodiscard]] std::vector<float> download(const compute::Tensor& tensor);
  [[nodiscard]] const std::vector<compute::Tensor>& tensors() const { return tensors_; }

 private:
  void finish();

  compute::Device& device_;
  compute::DType working_type_;
  std::size_t misalignment_;
  compute::Event done_;
  std::mt19937 random_;
  std::vector<compute::Buffer> buffers_;
  std::vector<compute::Tensor> tensors_;
};

/// Runs `scenario` on `device` and on the plain device, and CHECKs that every tensor it made ends up the
/// same: within 2e-5 of the tensor's largest value for F32, and 2e-2 for BF16, with NaNs in the same places.
void compare_with_twin(compute::Device& device, compute::DType working_type,
                       const std::function<void(Trial&)>& scenario, std::size_t misalignment = 0);

}  // namespace troupe::testing
