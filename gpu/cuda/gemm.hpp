#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "matrix.hpp"
#include "queue.hpp"

namespace troupe::gpu {

/// What happens to a result on its way to memory.
enum class Epilogue : std::uint8_t {
  None,
  Bias,            ///< Adds `bias` to each row.
  BiasGelu,        ///< Adds `bias`, writes that to `pre_gelu`, and applies GELU.
  GeluDerivative,  ///< Multiplies by GELU's derivative at `pre_gelu`.
};

/// output = epilogue(scale * left * right + addend), summed in fp32. No dimension may be 0.
struct Gemm {
  Matrix left;
  Matrix right;
  Matrix output;
  const void* addend = nullptr;  ///< Laid out as output, and may be output itself.
  float scale = 1;
  std::size_t batches = 1;
  Epilogue epilogue = Epilogue::None;
  const void* bias = nullptr;
  void* pre_gelu = nullptr;  ///< Laid out as output.
};

/// Matrix multiplication on cuBLASLt. fp32 is true fp32, never TF32.
class GemmEngine {
 public:
  /// It keeps the plans of this many shapes, and drops the one that has gone unused for longest. A plan is
  /// only host memory that a launch copies, so queued and captured work does not need it (GRAPH-1).
  static constexpr std::size_t most_plans = 4096;

  explicit GemmEngine(const Queue& queue);
  GemmEngine(const GemmEngine&) = delete;
  GemmEngine& operator=(const GemmEngine&) = delete;
  ~GemmEngine();

  /// Queues the multiplication, or returns false if cuBLAS has no kernel for it, as with many an epilogue.
  [[nodiscard]] bool try_run(const Gemm& gemm);

  /// Throws Unsupported if cuBLAS has no kernel for it.
  void run(const Gemm& gemm);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe::gpu
