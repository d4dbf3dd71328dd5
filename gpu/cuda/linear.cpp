#include "linear.hpp"

#include "kernels/kernels.hpp"

namespace troupe::gpu {
namespace {

Product with_epilogue(Product product, Epilogue epilogue, const compute::Tensor& bias,
                      const compute::Tensor& pre_gelu = {}) {
  product.epilogue = epilogue;
  product.bias = bias.data;
  product.pre_gelu = pre_gelu.data;
  return product;
}

}  // namespace

// On GeForce and Ampere chips, cuBLAS is reported to run GELU as a slow kernel after the product.
LinearLayers::LinearLayers(Queue& queue, Matmul& matmul, Version compute_capability)
    : queue_{queue},
      matmul_{matmul},
      gelu_epilogue_is_fast_{compute_capability.major == 9 || compute_capability.major == 10} {}

bool LinearLayers::should_fuse_gelu(const compute::Tensor& pre_gelu) const {
  // cuBLAS promises no accuracy for its GELU, so fp32 keeps Troupe's. It wants rows in multiples of 8.
  return gelu_epilogue_is_fast_ && pre_gelu.type == compute::DType::BF16 && pre_gelu.cols % 8 == 0;
}

void LinearLayers::run(const compute::Linear& kernel) {
  if (kernel.output.size() == 0) return;
  const bool has_gelu = kernel.pre_gelu.present();
  Product product{matrix_of(kernel.input), transposed(matrix_of(kernel.weight)), matrix_of(kernel.output),
                  kernel.residual.data};
  if (has_gelu && kernel.bias.present() && should_fuse_gelu(kernel.pre_gelu) &&
      matmul_.try_run(with_epilogue(product, Epilogue::BiasGelu, kernel.bias, kernel.pre_gelu))) {
    return;
  }

  const compute::Tensor& affine = has_gelu ? kernel.pre_gelu : kernel.output;
  product.output = matrix_of(affine);
  if (!kernel.bias.present()) {
    matmul_.run(product);
  } else if (!matmul_.try_run(with_epilogue(product, Epilogue::Bias, kernel.bias))) {
    matmul_.run(product);
    kernels::add_bias(queue_, kernel.bias, affine);
  }
  if (has_gelu) kernels::gelu(queue_, kernel.pre_gelu, kernel.output);
}

void LinearLayers::run(const compute::LinearBackward& kernel) {
  if (kernel.d_output.size() == 0) return;
  // First, while the end of d_output is still in the cache from the kernel that wrote it.
  if (kernel.d_bias.present()) kernels::add_rows(queue_, kernel.d_output, kernel.d_bias);

  const Matrix d_output = matrix_of(kernel.d_output);
  matmul_.run(
      {transposed(d_output), matrix_of(kernel.input), matrix_of(kernel.d_weight), kernel.d_weight.data});

  const Product d_input{d_output, matrix_of(kernel.weight), matrix_of(kernel.d_input)};
  const compute::Tensor& pre_gelu = kernel.input_pre_gelu;
  if (pre_gelu.present() && should_fuse_gelu(pre_gelu) &&
      matmul_.try_run(with_epilogue(d_input, Epilogue::GeluSlope, {}, pre_gelu))) {
    return;
  }
  matmul_.run(d_input);
  if (pre_gelu.present()) kernels::gelu_backward(queue_, pre_gelu, kernel.d_input);
}

}  // namespace troupe::gpu
