#pragma once

#include <troupe/compute/kernels.hpp>

#include "cpu/vector_math.hpp"

#include <cstddef>
#include <span>

namespace troupe::compute {

/// Uninitialised memory on a multiple of `alignment`, in huge pages if it is large.
[[nodiscard]] Buffer allocate_on_host(std::size_t bytes);

/// Floats that are kept from call to call, and replaced only by more of them.
class Scratch {
 public:
  /// Invalidates what the last call returned.
  [[nodiscard]] std::span<float> take(std::size_t count);

 private:
  Buffer buffer_;
};

/// One thread's part of a parallel loop.
struct Share {
  std::size_t thread = 0;
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] std::size_t size() const { return end - begin; }
};

/// What every CPU kernel works with.
struct CpuContext {
  const VectorMath* math = &vector_math();
  std::size_t threads = 1;
  Scratch scratch;

  /// Calls `body`, which must not throw, once for each thread. The shares of [0, count) depend only on
  /// the number of threads, so sums come out the same on every run.
  template <class Body>
  void in_parallel(std::size_t count, const Body& body) const {
    if (threads == 1) {
      body(Share{0, 0, count});
      return;
    }
#pragma omp parallel for schedule(static) num_threads(threads)
    for (std::size_t thread = 0; thread < threads; ++thread) {
      body(Share{thread, count * thread / threads, count * (thread + 1) / threads});
    }
  }
};

/// The start of one row of an F32 tensor.
[[nodiscard]] inline float* row_of(const Tensor& tensor, std::size_t row = 0) {
  return static_cast<float*>(tensor.data) + row * tensor.cols;
}

/// Starts fetching floats that lie where the processor would not guess.
inline void prefetch(const float* first, std::size_t count) {
  constexpr std::size_t line_floats = 16;
  for (std::size_t at = 0; at < count; at += line_floats) __builtin_prefetch(first + at, 0, 2);
}

/// The elements of an I32 tensor. Throws InvalidArgument unless each is below `limit`: a CPU can afford to
/// check what a GPU must trust.
std::span<const std::int32_t> indices_below(const Tensor& indices, std::size_t limit);

/// A Linear with no more rows than this waits for memory rather than for arithmetic.
inline constexpr std::size_t most_thin_rows = 12;

// The kernels, for the working type F32. BF16 is also taken by Convert, CopyColumns, Embed and FillCache, and
// as AdamW's `rounded`, CachedAttention's cache and a thin Linear's weight.
void run_on_cpu(CpuContext& cpu, const Convert& kernel);
void run_on_cpu(CpuContext& cpu, const Add& kernel);
void run_on_cpu(CpuContext& cpu, const Sum& kernel);
void run_on_cpu(CpuContext& cpu, const Embed& kernel);
void run_on_cpu(CpuContext& cpu, const EmbedBackward& kernel);
void run_on_cpu(CpuContext& cpu, const LayerNorm& kernel);
void run_on_cpu(CpuContext& cpu, const LayerNormBackward& kernel);
void run_on_cpu(CpuContext& cpu, const Linear& kernel);
void run_on_cpu(CpuContext& cpu, const LinearBackward& kernel);
void run_on_cpu(CpuContext& cpu, const Attention& kernel);
void run_on_cpu(CpuContext& cpu, const AttentionBackward& kernel);
void run_on_cpu(CpuContext& cpu, const CrossEntropy& kernel);
void run_on_cpu(CpuContext& cpu, const AdamW& kernel);
void run_on_cpu(CpuContext& cpu, const CopyColumns& kernel);
void run_on_cpu(CpuContext& cpu, const SwiGlu& kernel);
void run_on_cpu(CpuContext& cpu, const SwiGluBackward& kernel);
void run_on_cpu(CpuContext& cpu, const Rotate& kernel);
void run_on_cpu(CpuContext& cpu, const RotateBackward& kernel);
void run_on_cpu(CpuContext& cpu, const FillCache& kernel);
void run_on_cpu(CpuContext& cpu, const CachedAttention& kernel);

}  // namespace troupe::compute
