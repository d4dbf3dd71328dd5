#pragma once

#include <troupe/compute/ops/heads.hpp>
#include <troupe/train/nn/graph.hpp>

#include <optional>
#include <vector>

/// Functions that record an op in their arguments' graph. Each knows its own derivative. They throw
/// InvalidArgument if the shapes or types do not fit.
namespace troupe::train::nn {

// Element by element.

[[nodiscard]] Value add(Value left, Value right);
/// Between F32 and BF16.
[[nodiscard]] Value convert(Value input, compute::DType type);
/// As `compute::ScaleColumns`. The scales are an F32 input or constant, and get no gradient.
[[nodiscard]] Value scale_columns(Value input, Value scales);
/// In the tanh form.
[[nodiscard]] Value gelu(Value input);
/// silu(gate) * up, where a row of `input` is the gates and then as many ups.
[[nodiscard]] Value swiglu(Value input);

// Rows.

/// LayerNorm, or RMSNorm if there is no bias.
[[nodiscard]] Value normalize(Value input, Weight weight, std::optional<Weight> bias, float epsilon);

/// Row i is row `indices[i]` of `input`, or zeros if that is negative. No index repeats.
[[nodiscard]] Value select_rows(Value input, Value indices);

/// Row i is `table[indices[i]]`, plus `position_table[positions[i]]` if those are given. A negative index
/// picks zeros.
struct Lookup {
  Value indices;
  Weight table;
  std::optional<Value> positions;
  std::optional<Weight> position_table;
  std::optional<std::size_t> padding_index;  ///< This row of `table` learns nothing here.
};
/// Looks up one table row for each index. `indices` is one column of I32. The result has a row for each
/// index, and the table's columns. Give both `positions` and `position_table`, or neither.
[[nodiscard]] Value embed(const Lookup& lookup);

// Matrices.

/// input * transpose(weight) + bias + residual
struct Projection {
  Weight weight;
  std::optional<Weight> bias;
  Division division;
  /// False on all ranks but one of those whose results will be summed, so that bias and residual count once.
  bool adds_terms = true;
};
/// Computes input * transpose(weight) + bias + residual. `input` is [rows, inputs] and the weight is
/// [outputs, inputs]. The result is [rows, outputs], plus a column for each padding row of the weight. A
/// `residual` must have the result's shape and type.
[[nodiscard]] Value linear(Value input, const Projection& projection,
                           std::optional<Value> residual = std::nullopt);
/// `linear(gelu(linear(input, up)), down, residual)`, with the GELU inside the multiplications.
[[nodiscard]] Value linear_gelu_linear(Value input, const Projection& up, const Projection& down,
                                       std::optional<Value> residual);

/// Adds `scale * narrow * transpose(weight)` to some bands of `base`'s columns. `narrow` has equally many
/// columns for each band, and `weight` has each band's rows.
[[nodiscard]] Value add_low_rank(Value base, Value narrow, Weight weight, const std::vector<Range>& bands,
                                 float scale);

// Attention. `heads` describes the whole model; a rank of a tensor-parallel group may have only some of them.

/// The heads that `qkv` has.
[[nodiscard]] compute::Heads heads_in(Value qkv, const compute::Heads& heads);

/// RMSNorm over each query head and each key head.
[[nodiscard]] Value normalize_heads(Value qkv, const compute::Heads& heads, Weight query_weight,
                                    Weight key_weight, float epsilon);
/// Rotary positions, as `compute::RotateHeads`.
[[nodiscard]] Value rotate(Value qkv, const compute::Heads& heads, Value positions,
                           std::vector<float> frequencies, float magnitude = 1);
/// Causal attention within each sequence. `offsets` is a `Graph::shape_input` with the first row of each
/// sequence, and then the end of the last. A `window` of 0 has no limit.
[[nodiscard]] Value attention(Value qkv, const compute::Heads& heads, Value offsets, std::size_t most_length,
                              std::size_t window = 0);

// Losses. Each gives an F32 number for each row, which is 0 where the target is negative.

[[nodiscard]] Value cross_entropy(Value logits, Value targets);
/// The same for the logits `input * transpose(weight)`, which are computed at most `chunk_rows` rows at a
/// time.
[[nodiscard]] Value linear_cross_entropy(Value input, Weight weight, Value targets, std::size_t chunk_rows);

}  // namespace troupe::train::nn
