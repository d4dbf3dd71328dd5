// Linear layers. Bias, residual and GELU ride in the multiplication's epilogue where cuBLAS has a kernel for
// that, and are kernels of their own where not.

#include <troupe/compute/ops/linear.hpp>

#include "cuda_ops.hpp"
#include "gemm.hpp"
#include "kernels/kernels.hpp"

namespace troupe::gpu::kernels {
namespace {

Gemm with_epilogue(Gemm gemm, Epilogue epilogue, const Tensor& bias, const Tensor& pre_gelu = {}) {
  gemm.epilogue = epilogue;
  gemm.bias = bias.data;
  gemm.pre_gelu = pre_gelu.data;
  return gemm;
}

bool should_fuse_gelu(const CudaOps::Resources& gpu, const Tensor& pre_gelu) {
  // On GeForce and Ampere chips, cuBLAS is reported to run GELU as a slow kernel after the multiplication.
  const bool is_fast = gpu.compute_capability.major == 9 || gpu.compute_capability.major == 10;
  // cuBLAS promises no accuracy for its GELU, so fp32 keeps Troupe's. It wants rows in multiples of 8.
  return is_fast && pre_gelu.type == compute::DType::BF16 && pre_gelu.cols % 8 == 0;
}

void run_linear(const CudaOps::Resources& gpu, const compute::Linear& op) {
  if (op.output.size() == 0) return;
  const bool has_gelu = op.pre_gelu.present();
  Gemm gemm{matrix_of(op.input), transposed(matrix_of(op.weight)), matrix_of(op.output), op.residual.data};
  if (has_gelu && op.bias.present() && should_fuse_gelu(gpu, op.pre_gelu) &&
      gpu.gemm.try_run(with_epilogue(gemm, Epilogue::BiasGelu, op.bias, op.pre_gelu))) {
    return;
  }

  const Tensor& affine = has_gelu ? op.pre_gelu : op.output;
  gemm.output = matrix_of(affine);
  if (!op.bias.present()) {
    gpu.gemm.run(gemm);
  } else if (!gpu.gemm.try_run(with_epilogue(gemm, Epilogue::Bias, op.bias))) {
    gpu.gemm.run(gemm);
    add_bias(gpu.queue, op.bias, affine);
  }
  if (has_gelu) gelu(gpu.queue, op.pre_gelu, op.output);
}

void run_linear_backward(const CudaOps::Resources& gpu, const compute::LinearBackward& op) {
  if (op.d_output.size() == 0) return;
  // First, while the end of d_output is still in the cache from the kernel that wrote it.
  if (op.d_bias.present()) add_rows(gpu.queue, op.d_output, op.d_bias);

  const Matrix d_output = matrix_of(op.d_output);
  gpu.gemm.run({transposed(d_output), matrix_of(op.input), matrix_of(op.d_weight), op.d_weight.data});

  const Gemm d_input{d_output, matrix_of(op.weight), matrix_of(op.d_input)};
  const Tensor& pre_gelu = op.input_pre_gelu;
  if (pre_gelu.present() && should_fuse_gelu(gpu, pre_gelu) &&
      gpu.gemm.try_run(with_epilogue(d_input, Epilogue::GeluDerivative, {}, pre_gelu))) {
    return;
  }
  gpu.gemm.run(d_input);
  if (pre_gelu.present()) gelu_backward(gpu.queue, pre_gelu, op.d_input);
}

}  // namespace

void add_linear_ops(CudaOps& ops) {
  const CudaOps::Resources& gpu = ops.resources();
  ops.add_call<compute::Linear>("calling cuBLAS", [&gpu](const auto& op) { run_linear(gpu, op); });
  ops.add_call<compute::LinearBackward>("calling cuBLAS",
                                        [&gpu](const auto& op) { run_linear_backward(gpu, op); });
}

}  // namespace troupe::gpu::kernels
