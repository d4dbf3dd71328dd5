#include <troupe/runtime/error.hpp>

#include "cpu/gemm.hpp"

#include <dnnl.hpp>

#include <atomic>
#include <string>

// Declared here because Clang's tools cannot read GCC's <omp.h>.
extern "C" void omp_set_num_threads(int threads);

namespace troupe::compute {
namespace {

/// `part` is of the matrix that the view stands for.
dnnl::memory memory_of(const MatrixView& view, const GemmPart& part, const dnnl::engine& engine) {
  using Memory = dnnl::memory;
  const auto dim = [](std::size_t size) { return static_cast<Memory::dim>(size); };
  const Tensor& whole = view.whole;
  const std::size_t row_stride = view.is_transposed ? 1 : whole.cols;
  const std::size_t col_stride = view.is_transposed ? whole.cols : 1;
  const Memory::desc layout{{dim(part.end_row - part.first_row), dim(part.end_col - part.first_col)},
                            whole.type == DType::BF16 ? Memory::data_type::bf16 : Memory::data_type::f32,
                            Memory::dims{dim(row_stride), dim(col_stride)}};
  return {layout, engine,
          whole.slice(view.first_col + part.first_row * row_stride + part.first_col * col_stride, 0).data};
}

/// On the calling thread alone, so that OpenMP starts no threads to compete with the pool's. oneDNN keeps the
/// kernels that it has compiled for earlier shapes.
void run_onednn_matmul(const Gemm& gemm, const GemmPart& part) {
  static const dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  omp_set_num_threads(1);
  const std::size_t depth = gemm.left.cols();
  const dnnl::memory left = memory_of(gemm.left, {part.first_row, part.end_row, 0, depth}, engine);
  const dnnl::memory right = memory_of(gemm.right, {0, depth, part.first_col, part.end_col}, engine);
  const dnnl::memory output = memory_of(gemm.output, part, engine);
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
  std::atomic<dnnl_status_t> failure = dnnl_success;
  cpu.parallel_for(cpu.threads, [&](Share share) {
    const std::optional<GemmPart> part = part_for(gemm, share.thread, cpu.threads);
    if (!part) return;
    try {
      run_onednn_matmul(gemm, *part);
    } catch (const dnnl::error& error) {
      failure = error.status;
      return;
    }
    for (std::size_t row = part->first_row; row < part->end_row && gemm.epilogue; ++row)
      gemm.epilogue({row, part->first_col, part->end_col - part->first_col});
  });
  if (failure == dnnl_out_of_memory) throw OutOfMemory{"oneDNN has no memory for a matrix multiplication"};
  if (failure != dnnl_success)
    throw InternalError{"oneDNN refused a matrix multiplication with status " + std::to_string(failure)};
}

}  // namespace troupe::compute
