#include "cpu/cpu_ops.hpp"

#include <algorithm>

namespace troupe::compute {

WidenedOperands::WidenedOperands(CpuContext& cpu, const Operands& operands) : cpu_{cpu}, operands_{operands} {
  const auto is_bf16 = [](const Tensor* tensor) {
    return tensor != nullptr && tensor->type == DType::BF16 && tensor->present();
  };
  for (std::size_t index = 0; index < real_outputs_.size(); ++index) {
    if (is_bf16(operands.outputs.at(index))) real_outputs_.at(index) = *operands.outputs.at(index);
  }
  std::size_t used = 0;
  const auto widen = [&](Tensor& tensor) {
    tensor = {cpu.copies.at(used++).take(tensor.size()).data(), DType::F32, tensor.rows, tensor.cols};
  };
  for (Tensor* input : operands.inputs) {
    if (!is_bf16(input)) continue;
    const Tensor real = *input;
    widen(*input);
    cpu.convert(real, *input);
  }
  for (Tensor* output : operands.outputs) {
    if (is_bf16(output)) widen(*output);
  }
}

void WidenedOperands::store() const {
  for (std::size_t index = 0; index < real_outputs_.size(); ++index) {
    if (real_outputs_.at(index).present())
      cpu_.convert(*operands_.outputs.at(index), real_outputs_.at(index));
  }
}

}  // namespace troupe::compute
