#pragma once

#include <troupe/compute/op.hpp>
#include <troupe/compute/rounding.hpp>

#include <optional>

namespace troupe::compute {

/// target = 0, for any type.
struct Zero {
  static constexpr const char* name = "Zero";

  Tensor target;
};

inline void check(const Zero& op) { ArgumentCheck{Zero::name}.like("target", op.target, op.target); }

/// output = input, where each is F32 or BF16 and the sizes are equal.
struct Convert {
  static constexpr const char* name = "Convert";

  Tensor input;
  Tensor output;
};

inline void check(const Convert& op) {
  const ArgumentCheck arguments{Convert::name};
  arguments.vector("input", op.input, arguments.working_type("input", op.input), op.input.size());
  arguments.vector("output", op.output, arguments.working_type("output", op.output), op.input.size());
}

/// total += input, for F32 tensors of equal size.
struct Add {
  static constexpr const char* name = "Add";

  Tensor input;
  Tensor total;
};

inline void check(const Add& op) {
  const ArgumentCheck arguments{Add::name};
  arguments.vector("input", op.input, DType::F32, op.input.size());
  arguments.vector("total", op.total, DType::F32, op.input.size());
}

/// total += input, where each is F32 or BF16 and the sizes are equal.
struct Accumulate {
  static constexpr const char* name = "Accumulate";

  Tensor input;
  Tensor total;
  std::optional<RoundingNoise> noise;  ///< With it, a BF16 total is rounded stochastically.
};

inline void check(const Accumulate& op) {
  const ArgumentCheck arguments{Accumulate::name};
  arguments.floats("input", op.input, op.input.size());
  arguments.floats("total", op.total, op.input.size());
}

/// Copies `count` columns of every row, between matrices of one type and height.
struct CopyColumns {
  static constexpr const char* name = "CopyColumns";

  Tensor input;
  std::size_t first_input = 0;
  Tensor output;
  std::size_t first_output = 0;
  std::size_t count = 0;
};

inline void check(const CopyColumns& op) {
  const ArgumentCheck arguments{CopyColumns::name};
  const Tensor& input = op.input;
  arguments.matrix("output", op.output, arguments.working_type("input", input), input.rows, op.output.cols);
  arguments.require(op.first_input + op.count <= input.cols && op.first_output + op.count <= op.output.cols,
                    "the columns must lie within input and output");
}

}  // namespace troupe::compute
