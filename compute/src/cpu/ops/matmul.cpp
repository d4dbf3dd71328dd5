#include <troupe/compute/ops/matmul.hpp>

#include "cpu/cpu_ops.hpp"
#include "cpu/gemm.hpp"

namespace troupe::compute {
namespace {

void run_on_cpu(CpuContext& cpu, const MatMul& op) {
  multiply(cpu, {op.left, op.right, op.output, op.scale, op.accumulate});
}

Operands operands_of_matmul(MatMul& op) {
  const bool keeps_values = op.accumulate || op.output.stored_cols != op.output.whole.cols;
  return {{keeps_values ? &op.output.whole : nullptr}, {&op.output.whole}};
}

}  // namespace

void add_matmul_ops(CpuOps& ops) { ops.add_in_f32<MatMul>(run_on_cpu, operands_of_matmul); }

}  // namespace troupe::compute
