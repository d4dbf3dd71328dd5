#include <troupe/compute/op.hpp>
#include <troupe/runtime/error.hpp>

namespace troupe::compute {

void ArgumentCheck::require(bool holds, const char* rule) const {
  if (!holds) throw InvalidArgument{std::string{op_} + ": " + rule};
}

DType ArgumentCheck::working_type(const char* name, const Tensor& tensor) const {
  if (tensor.type == DType::I32) refuse(name, tensor, "f32 or bf16");
  return tensor.type;
}

void ArgumentCheck::matrix(const char* name, const Tensor& tensor, DType type, std::size_t rows,
                           std::size_t cols) const {
  if (tensor.rows != rows || tensor.cols != cols)
    refuse(name, tensor, to_string({nullptr, type, rows, cols}));
  vector(name, tensor, type, rows * cols);
}

void ArgumentCheck::vector(const char* name, const Tensor& tensor, DType type, std::size_t size) const {
  if (tensor.type != type || tensor.size() != size || (size != 0 && !tensor.present())) {
    refuse(name, tensor, to_string({nullptr, type, 1, size}));
  }
}

void ArgumentCheck::floats(const char* name, const Tensor& tensor, std::size_t size) const {
  vector(name, tensor, working_type(name, tensor), size);
}

void ArgumentCheck::like(const char* name, const Tensor& tensor, const Tensor& model) const {
  matrix(name, tensor, model.type, model.rows, model.cols);
}

void ArgumentCheck::refuse(const char* name, const Tensor& tensor, const std::string& wanted) const {
  throw InvalidArgument{std::string{op_} + ": " + name + " is " +
                        (tensor.present() ? to_string(tensor) : "missing") + "; it must be " + wanted};
}

}  // namespace troupe::compute
