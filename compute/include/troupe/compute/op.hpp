#pragma once

#include <troupe/compute/tensor.hpp>

#include <cstddef>
#include <cstdint>
#include <string>

/// An op is a struct of arguments that `Device::run` takes. It has a `name`, and a function `check` that
/// throws InvalidArgument, naming the argument, if a type or shape is wrong. These rules hold for every op in
/// ops/:
///
/// - Tensors with no type in their comment share the working type, F32 or BF16. Arithmetic and sums
///   are fp32 or better either way.
/// - Gradients of parameters are F32 and are added to (`+=`). Every other output is overwritten.
/// - Tensors do not overlap unless a comment allows it.
/// - Any size works, and any address aligned to its element; `alignment` may be faster.
/// - The same inputs give the same bits on the same device.
namespace troupe::compute {

/// Checks one op's arguments. Messages are built only on failure, so a check allocates nothing.
class ArgumentCheck {
 public:
  explicit ArgumentCheck(const char* op) : op_{op} {}

  /// Throws InvalidArgument with the op's name and `rule`, unless `holds` is true.
  void require(bool holds, const char* rule) const;
  /// The type of a tensor that must be F32 or BF16.
  [[nodiscard]] DType working_type(const char* name, const Tensor& tensor) const;
  /// Throws InvalidArgument, naming the argument, unless the tensor has this type and shape. A tensor that is
  /// not empty must also have data.
  void matrix(const char* name, const Tensor& tensor, DType type, std::size_t rows, std::size_t cols) const;
  /// Checks as `matrix` does, but accepts any shape with `size` elements.
  void vector(const char* name, const Tensor& tensor, DType type, std::size_t size) const;
  /// The same, as F32 or BF16.
  void floats(const char* name, const Tensor& tensor, std::size_t size) const;
  /// Checks as `matrix` does, with the type and shape of `model`.
  void like(const char* name, const Tensor& tensor, const Tensor& model) const;

 private:
  [[noreturn]] void refuse(const char* name, const Tensor& tensor, const std::string& wanted) const;

  const char* op_;
};

}  // namespace troupe::compute
