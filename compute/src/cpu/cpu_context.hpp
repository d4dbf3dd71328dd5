#pragma once

#include <troupe/compute/tensor.hpp>

#include "cpu/thread_pool.hpp"
#include "cpu/vector_math.hpp"

#include <array>
#include <atomic>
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
  std::array<Scratch, 6> copies;  ///< For F32 copies of BF16 operands.
  mutable ThreadPool pool{threads};

  /// output = input, where each is F32 or BF16.
  void convert(const Tensor& input, const Tensor& output) const;
  /// Adds each row of F32 or BF16 `input` to F32 `total`.
  void add_rows(const Tensor& input, const Tensor& total) const;

  /// Calls `body`, which must not throw, once for each thread. The shares of [0, count) depend only on
  /// the number of threads, so sums come out the same on every run.
  template <class Body>
  void parallel_for(std::size_t count, const Body& body) const {
    if (threads == 1) {
      body(Share{0, 0, count});
      return;
    }
    pool.run([&](std::size_t thread) {
      body(Share{thread, count * thread / threads, count * (thread + 1) / threads});
    });
  }

  /// Calls `body(thread, index)`, which must not throw, for each index below `count`. A thread takes the next
  /// index when it is free, so this suits items of uneven size whose results do not depend on each other.
  template <class Body>
  void parallel_for_dynamic(std::size_t count, const Body& body) const {
    std::atomic<std::size_t> next = 0;
    parallel_for(threads, [&](Share share) {
      for (std::size_t index = next++; index < count; index = next++) body(share.thread, index);
    });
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

}  // namespace troupe::compute
