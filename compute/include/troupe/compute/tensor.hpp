#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace troupe::compute {

enum class DType : std::uint8_t { F32, BF16, I32 };

/// Every allocation starts on a multiple of this many bytes.
inline constexpr std::size_t alignment = 256;

[[nodiscard]] constexpr std::size_t size_of(DType type) { return type == DType::BF16 ? 2 : 4; }

[[nodiscard]] constexpr std::size_t round_up(std::size_t value, std::size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits = 0;

  /// Rounds to nearest, ties to even. A NaN stays a NaN.
  [[nodiscard]] static constexpr BFloat16 from(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool nan = (wide & 0x7FFF'FFFFU) > 0x7F80'0000U;
    const std::uint32_t rounded = nan ? wide | 0x40'0000U : wide + 0x7FFFU + ((wide >> 16U) & 1U);
    return {static_cast<std::uint16_t>(rounded >> 16U)};
  }
  [[nodiscard]] constexpr float value() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
};

/// A view of a dense, row-major matrix; a vector has one row. It owns nothing and is cheap to copy.
/// The host may read through `data` only if the memory is `Memory::Host` or the device is a CPU.
struct Tensor {
  void* data = nullptr;
  DType type = DType::F32;
  std::size_t rows = 0;
  std::size_t cols = 0;

  /// False for `Tensor{}`, which stands for an optional argument that is left out.
  [[nodiscard]] bool present() const { return data != nullptr; }
  [[nodiscard]] std::size_t size() const { return rows * cols; }
  [[nodiscard]] std::size_t bytes() const { return size() * size_of(type); }

  /// Elements [first, first + count) as a vector. Throws InvalidArgument past the end.
  [[nodiscard]] Tensor slice(std::size_t first, std::size_t count) const;
  /// Rows [first, first + count). Throws InvalidArgument past the end.
  [[nodiscard]] Tensor slice_rows(std::size_t first, std::size_t count) const;
  /// The leading `new_rows * new_cols` elements as a matrix. Throws InvalidArgument past the end.
  [[nodiscard]] Tensor view(std::size_t new_rows, std::size_t new_cols) const;

  /// The elements, as the float, BFloat16 or std::int32_t that `type` names.
  template <class Element>
  [[nodiscard]] std::span<Element> elements() const {
    return {static_cast<Element*>(data), size()};
  }
};

/// Such as "bf16[12, 768]".
[[nodiscard]] std::string to_string(const Tensor& tensor);

/// Owns memory from `Device::allocate`. It must not outlive the device, or work queued on it.
class Buffer {
 public:
  using Release = std::function<void(void*)>;

  Buffer() = default;
  /// Takes ownership of `bytes` bytes at `data`. Destroying the buffer calls `release(data)`, unless `data`
  /// is null.
  Buffer(void* data, std::size_t bytes, Release release) : data_{data, std::move(release)}, bytes_{bytes} {}

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// A matrix that starts `offset` bytes in. Throws InvalidArgument past the end.
  [[nodiscard]] Tensor tensor(DType type, std::size_t rows, std::size_t cols, std::size_t offset = 0) const;

 private:
  std::unique_ptr<void, Release> data_;
  std::size_t bytes_ = 0;
};

}  // namespace troupe::compute
