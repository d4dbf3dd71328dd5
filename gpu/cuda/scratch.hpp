#pragma once

#include <troupe/compute/tensor.hpp>

#include <array>
#include <cstddef>
#include <vector>

namespace troupe::gpu {

/// GPU memory for work that is queued on one stream before the next request. It allocates only when asked for
/// more than ever before, and every address that it has given stays valid (GRAPH-1).
class Scratch {
 public:
  /// On a multiple of `compute::alignment`.
  [[nodiscard]] void* take(std::size_t bytes);

  /// Gives an aligned address to each of the tensors that is not empty, all in one request.
  template <std::size_t Count>
  [[nodiscard]] std::array<compute::Tensor, Count> place(std::array<compute::Tensor, Count> tensors) {
    std::size_t bytes = 0;
    for (const compute::Tensor& tensor : tensors) bytes += room_for(tensor);
    auto* next = static_cast<std::byte*>(take(bytes));
    for (compute::Tensor& tensor : tensors) {
      tensor.data = tensor.size() == 0 ? nullptr : next;
      next += room_for(tensor);
    }
    return tensors;
  }

 private:
  [[nodiscard]] static std::size_t room_for(const compute::Tensor& tensor) {
    return compute::round_up(tensor.bytes(), compute::alignment);
  }

  std::vector<compute::Buffer> buffers_;
};

/// A tensor for `Scratch::place`.
[[nodiscard]] inline compute::Tensor unplaced(compute::DType type, std::size_t rows, std::size_t cols) {
  return {nullptr, type, rows, cols};
}

}  // namespace troupe::gpu
