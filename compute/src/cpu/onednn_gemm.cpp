#include <troupe/runtime/error.hpp>

#include "cpu/gemm.hpp"

#include <dnnl.hpp>

#include <string>

// Declared here because Clang's tools cannot read GCC's <omp.h>.
extern "C" void omp_set_num_threads(int threads);

namespace troupe::compute {
namespace {

dnnl::memory memory_of(const MatrixView& view, const dnnl::engine& engine) {
  using Memory = dnnl::memory;
  const auto dim = [](std::size_t size) { return static_cast<Memory::dim>(size); };
  const Tensor& whole = view.whole;
  const Memory::desc layout{
      {dim(view.rows()), dim(view.cols())},
      whole.type == DType::BF16 ? Memory::data_type::bf16 : Memory::data_type::f32,
      view.is_transposed ? Memory::dims{1, dim(whole.cols)} : Memory::dims{dim(whole.cols), 1}};
  return {layout, engine, whole.slice(view.first_col, 0).data};
}

/// oneDNN keeps the kernels that it has compiled for earlier shapes.
void run_onednn_matmul(const Gemm& gemm) {
  static const dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  const dnnl::memory left = memory_of(gemm.left, engine);
  const dnnl::memory right = memory_of(gemm.right, engine);
  const dnnl::memory output = memory_of(gemm.output, engine);
  dnnl::post_ops afterwards;
  if (gemm.accumulate) afterwards.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_output_scales(0, {gemm.scale});
  attributes.set_post_ops(afterwards);
  const dnnl::matmul matmul{{{left.get_desc(), right.get_desc(), output.get_desc()}, attributes, engine}};
  dnnl::stream stream{engine};
  matmul.execute(stream, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, output}});
  stream.wait();
}

}  // namespace

bool has_bf16_instructions() {
  // An instruction set's number has all the bits of those that it includes.
  static const bool has =
      (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
  return has;
}

void multiply_with_onednn(CpuContext& cpu, const Gemm& gemm) {
  omp_set_num_threads(static_cast<int>(cpu.threads));
  try {
    run_onednn_matmul(gemm);
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory)
      throw OutOfMemory{"oneDNN has no memory for a matrix multiplication"};
    throw InternalError{std::string{"oneDNN refused a matrix multiplication: "} + error.what()};
  }
  if (!gemm.finish) return;
  cpu.in_parallel(gemm.output.rows(), [&gemm](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) gemm.finish({row, 0, gemm.output.cols()});
  });
}

}  // namespace troupe::compute
