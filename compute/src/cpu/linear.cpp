#include <troupe/runtime/error.hpp>

#include "cpu/cpu_context.hpp"

#include <dnnl.h>
#include <omp.h>

#include <algorithm>
#include <string>

namespace troupe::compute {
namespace {

/// A matrix as one side of a product.
struct Factor {
  const float* data;
  std::size_t rows;
  std::size_t cols;
  std::size_t stride;
  char transposition = 'N';

  explicit Factor(const Tensor& tensor)
      : data{row_of(tensor)}, rows{tensor.rows}, cols{tensor.cols}, stride{tensor.cols} {}

  [[nodiscard]] Factor transposed() const {
    Factor result = *this;
    std::swap(result.rows, result.cols);
    result.transposition = 'T';
    return result;
  }
};

/// output = a * b + keep * output
void multiply_large(const CpuContext& cpu, const Factor& a, const Factor& b, float keep,
                    const Tensor& output) {
  const auto dim = [](std::size_t size) { return static_cast<dnnl_dim_t>(size); };
  omp_set_num_threads(static_cast<int>(cpu.threads));
  const dnnl_status_t status =
      dnnl_sgemm(a.transposition, b.transposition, dim(a.rows), dim(b.cols), dim(a.cols), 1, a.data,
                 dim(a.stride), b.data, dim(b.stride), keep, row_of(output), dim(output.cols));
  if (status == dnnl_out_of_memory) throw OutOfMemory{"oneDNN has no memory for a matrix product"};
  if (status != dnnl_success) {
    throw InternalError{"oneDNN refused a matrix product, with status " + std::to_string(status)};
  }
}

}  // namespace

void run_on_cpu(CpuContext& cpu, const Linear& kernel) {
  if (kernel.input.rows == 0) return;
  const bool gelu = kernel.pre_gelu.present();
  const Tensor& sums = gelu ? kernel.pre_gelu : kernel.output;
  multiply_large(cpu, Factor{kernel.input}, Factor{kernel.weight}.transposed(), 0, sums);
  cpu.in_parallel(sums.rows, [&](Share share) {
    for (std::size_t index = share.begin; index < share.end; ++index) {
      float* row = row_of(sums, index);
      if (kernel.bias.present()) cpu.math->add(row, row_of(kernel.bias), row, sums.cols);
      if (kernel.residual.present()) cpu.math->add(row, row_of(kernel.residual, index), row, sums.cols);
      if (gelu) cpu.math->gelu(row, row_of(kernel.output, index), sums.cols);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const LinearBackward& kernel) {
  if (kernel.input.rows == 0) return;
  const Tensor& d_output = kernel.d_output;
  if (kernel.d_bias.present()) {
    cpu.in_parallel(d_output.cols, [&](Share share) {
      float* total = row_of(kernel.d_bias) + share.begin;
      for (std::size_t row = 0; row < d_output.rows; ++row) {
        cpu.math->add(row_of(d_output, row) + share.begin, total, total, share.size());
      }
    });
  }
  multiply_large(cpu, Factor{d_output}.transposed(), Factor{kernel.input}, 1, kernel.d_weight);
  multiply_large(cpu, Factor{d_output}, Factor{kernel.weight}, 0, kernel.d_input);
  if (kernel.input_pre_gelu.present()) {
    cpu.in_parallel(kernel.d_input.size(), [&](Share share) {
      cpu.math->gelu_backward(row_of(kernel.input_pre_gelu) + share.begin,
                              row_of(kernel.d_input) + share.begin, share.size());
    });
  }
}

}  // namespace troupe::compute
