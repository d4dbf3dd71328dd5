#include <troupe/compute/tensor.hpp>
#include <troupe/runtime/error.hpp>

namespace troupe::compute {

Tensor Tensor::slice(std::size_t first, std::size_t count) const {
  if (first > size() || count > size() - first) {
    throw InvalidArgument{std::to_string(count) + " elements from " + std::to_string(first) +
                          " do not fit in " + to_string(*this)};
  }
  return {static_cast<std::byte*>(data) + first * size_of(type), type, 1, count};
}

Tensor Tensor::slice_rows(std::size_t first, std::size_t count) const {
  return slice(first * cols, count * cols).view(count, cols);
}

Tensor Tensor::view(std::size_t new_rows, std::size_t new_cols) const {
  return {slice(0, new_rows * new_cols).data, type, new_rows, new_cols};
}

std::string to_string(const Tensor& tensor) {
  std::string text = "f32[";
  if (tensor.type == DType::BF16) text = "bf16[";
  if (tensor.type == DType::I32) text = "i32[";
  return text + std::to_string(tensor.rows) + ", " + std::to_string(tensor.cols) + "]";
}

Tensor Buffer::tensor(DType type, std::size_t rows, std::size_t cols, std::size_t offset) const {
  Tensor result{nullptr, type, rows, cols};
  if (offset > bytes_ || result.bytes() > bytes_ - offset) {
    throw InvalidArgument{to_string(result) + " at byte " + std::to_string(offset) +
                          " does not fit in a buffer of " + std::to_string(bytes_) + " bytes"};
  }
  result.data = static_cast<std::byte*>(data_.get()) + offset;
  return result;
}

}  // namespace troupe::compute
