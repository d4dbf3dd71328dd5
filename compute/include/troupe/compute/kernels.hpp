#pragma once

#include <troupe/compute/tensor.hpp>

#include <cstddef>
#include <cstdint>

/// The arguments of each kernel that `Device::run` takes, and what it computes.
///
/// - Tensors with no type in their comment share the working type, F32 or BF16. Arithmetic and sums
///   are fp32 or better either way.
/// - Gradients of parameters are F32 and are added to (`+=`). Every other output is overwritten.
/// - Tensors do not overlap unless a comment allows it.
/// - Any size works, and any address aligned to its element; `alignment` may be faster.
/// - The same inputs give the same bits on the same device.
namespace troupe::compute {

/// target = 0, for any type.
struct Zero {
  Tensor target;
};

/// output = input, where each is F32 or BF16 and the sizes are equal.
struct Convert {
  Tensor input;
  Tensor output;
};

/// total += input, for F32 tensors of equal size.
struct Add {
  Tensor input;
  Tensor total;
};

/// total += the sum of the elements of input, or of their squares.
struct Sum {
  Tensor input;  ///< F32
  Tensor total;  ///< F32, one element
  bool squares = false;
};

/// Copies `count` columns of every row, between matrices of one type and height.
struct CopyColumns {
  Tensor input;
  std::size_t first_input = 0;
  Tensor output;
  std::size_t first_output = 0;
  std::size_t count = 0;
};

/// output[i] = token_table[tokens[i]] + position_table[positions[i]].
/// A negative index marks padding and picks zeros. The caller keeps indices below the table's rows.
struct Embed {
  Tensor tokens;          ///< I32, R elements
  Tensor positions;       ///< I32, R elements; optional, together with position_table
  Tensor token_table;     ///< [any, C]
  Tensor position_table;  ///< [any, C]
  Tensor output;          ///< [R, C]
};

/// d_table[indices[i]] += d_output[i], for each index that is not negative. Indices may repeat.
struct EmbedBackward {
  Tensor indices;   ///< I32, R elements
  Tensor d_output;  ///< [R, C]
  Tensor d_table;   ///< F32 [any, C]
};

/// output = (input - mean) / sqrt(variance + epsilon) * weight + bias, along each row.
struct LayerNorm {
  Tensor input;       ///< [R, C]
  Tensor weight;      ///< C elements
  Tensor bias;        ///< C elements
  Tensor output;      ///< [R, C]
  Tensor statistics;  ///< F32 [R, 2]: each row's mean, and 1 / sqrt(variance + epsilon)
  float epsilon = 1e-5F;
  bool rms = false;  ///< RMSNorm: the mean is taken to be 0, and bias is left out.
};

/// d_input = the gradient of LayerNorm's input + d_residual.
struct LayerNormBackward {
  Tensor input;       ///< [R, C]
  Tensor weight;      ///< C elements
  Tensor statistics;  ///< As LayerNorm left them.
  Tensor d_output;    ///< [R, C]
  Tensor d_residual;  ///< [R, C], optional; may be d_input itself
  Tensor d_input;     ///< [R, C]
  Tensor d_weight;    ///< F32, C elements
  Tensor d_bias;      ///< F32, C elements
  bool rms = false;   ///< As in LayerNorm; d_bias is then left out.
};

/// output = input * transpose(weight) + bias + residual.
/// If `pre_gelu` is given, it gets that value and output gets its GELU, in the tanh form.
struct Linear {
  Tensor input;     ///< [R, K]
  Tensor weight;    ///< [N, K]
  Tensor bias;      ///< N elements, optional
  Tensor residual;  ///< [R, N], optional; not together with pre_gelu
  Tensor pre_gelu;  ///< [R, N], optional
  Tensor output;    ///< [R, N]
};

/// d_input = d_output * weight; d_weight += transpose(d_output) * input; d_bias += d_output's rows.
/// If `input` came out of a GELU, pass that Linear's `pre_gelu`: d_input is then multiplied by the
/// GELU's slope there, which makes it the d_output of that Linear.
struct LinearBackward {
  Tensor input;           ///< [R, K]
  Tensor weight;          ///< [N, K]
  Tensor input_pre_gelu;  ///< [R, K], optional
  Tensor d_output;        ///< [R, N]
  Tensor d_input;         ///< [R, K]
  Tensor d_weight;        ///< F32 [N, K]
  Tensor d_bias;          ///< F32, N elements, optional
};

/// output = gate * sigmoid(gate) * up, where a row of input is F gates and then F ups.
struct SwiGlu {
  Tensor input;   ///< [R, 2 * F]
  Tensor output;  ///< [R, F]
};

struct SwiGluBackward {
  Tensor input;     ///< [R, 2 * F]
  Tensor d_output;  ///< [R, F]
  Tensor d_input;   ///< [R, 2 * F]
};

struct AttentionShape {
  std::size_t sequences = 0;
  std::size_t length = 0;
  std::size_t heads = 0;
  std::size_t head_width = 0;

  [[nodiscard]] std::size_t rows() const { return sequences * length; }
  [[nodiscard]] std::size_t width() const { return heads * head_width; }
};

/// Causal attention: output = softmax(Q * transpose(K) / sqrt(head_width)) * V for each sequence and
/// head, where a row sees itself and the rows before it. So padding at a sequence's end needs no mask.
struct Attention {
  AttentionShape shape;
  Tensor qkv;         ///< [rows, 3 * width]: a row is every head's query, then the keys, then the values
  Tensor output;      ///< [rows, width]
  Tensor statistics;  ///< F32 [sequences * heads, length]: the log of each softmax's denominator
};

struct AttentionBackward {
  AttentionShape shape;
  Tensor qkv;         ///< [rows, 3 * width]
  Tensor output;      ///< As Attention left it.
  Tensor statistics;  ///< As Attention left them, on the same device.
  Tensor d_output;    ///< [rows, width]
  Tensor d_qkv;       ///< [rows, 3 * width]
};

/// Rotary positions for grouped-query attention. In each query and key, elements i and i + head_width / 2
/// are turned as a pair by position * frequencies[i], and scaled by `magnitude`.
struct Rotation {
  AttentionShape shape;      ///< head_width is even.
  std::size_t kv_heads = 0;  ///< Divides shape.heads. Neighbouring query heads share a key and a value.
  Tensor positions;          ///< I32, an element for each row
  Tensor frequencies;        ///< F32, head_width / 2 elements
  float magnitude = 1;

  [[nodiscard]] std::size_t grouped_width() const { return (shape.heads + 2 * kv_heads) * shape.head_width; }
};

/// Turns queries and keys, and repeats each key and value for the heads that share it.
struct Rotate {
  Rotation rotation;
  Tensor grouped;  ///< [rows, grouped_width]: a row is the queries, then kv_heads keys, then their values
  Tensor qkv;      ///< [rows, 3 * width], as Attention takes it
};

struct RotateBackward {
  Rotation rotation;
  Tensor d_qkv;      ///< [rows, 3 * width]
  Tensor d_grouped;  ///< [rows, grouped_width]
};

/// The keys and values of earlier tokens: `capacity` rows of head_width for each sequence and cached head.
struct KeyValueCache {
  std::size_t heads = 0;  ///< Divides the query heads, as Rotation::kv_heads does.
  std::size_t capacity = 0;
  Tensor keys;    ///< [sequences * heads * capacity, head_width]
  Tensor values;  ///< Likewise.
};

/// Stores each row's keys and values at its position, unless that is negative.
struct FillCache {
  AttentionShape shape;
  Tensor qkv;        ///< [rows, 3 * width], in which heads that share a key hold the same one
  Tensor positions;  ///< I32, one for each row: below the capacity, and not repeated within a sequence
  KeyValueCache cache;
};

/// Attention from each row's queries to its sequence's cache, from position 0 to its own.
/// A row with a negative position gets zeros.
struct CachedAttention {
  AttentionShape shape;
  Tensor qkv;        ///< [rows, 3 * width]; only the queries are read
  Tensor positions;  ///< I32, one for each row, below the capacity
  KeyValueCache cache;
  Tensor output;  ///< [rows, width]
};

/// losses[i] = -log softmax(logits[i, 0 .. classes))[targets[i]], or 0 where the target is negative.
/// Columns from `classes` on are padding, whatever they hold. A NaN among the rest gives a NaN loss.
struct CrossEntropy {
  Tensor logits;   ///< [R, at least classes]
  Tensor targets;  ///< I32, R elements, each below classes
  Tensor losses;   ///< F32, R elements
  /// Optional, shaped as logits, and may be logits itself. Gets the gradient of
  /// `gradient_scale * sum(losses)`, with zeros in the padding.
  Tensor d_logits;
  std::size_t classes = 0;
  float gradient_scale = 1;
  Tensor row_scales;  ///< F32, R elements, optional: each multiplies its row of d_logits
};

/// One step of AdamW as PyTorch defines it, on gradients scaled by min(1, clip_norm / (norm + 1e-6)).
/// If the norm is not finite, nothing changes.
struct AdamW {
  Tensor weights;          ///< F32, updated
  Tensor gradients;        ///< F32
  Tensor first_moment;     ///< F32, updated
  Tensor second_moment;    ///< F32, updated
  Tensor rounded;          ///< BF16, optional: gets the new weights
  Tensor squared_norm;     ///< F32, one element: the sum of the squares of the whole model's gradients
  std::uint64_t step = 1;  ///< From 1.
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  double clip_norm = 0;  ///< Infinity turns clipping off.
};

/// Each throws InvalidArgument, naming the argument, if a type or shape breaks the rules above.
void check(const Zero& kernel);
void check(const Convert& kernel);
void check(const Add& kernel);
void check(const Sum& kernel);
void check(const Embed& kernel);
void check(const EmbedBackward& kernel);
void check(const LayerNorm& kernel);
void check(const LayerNormBackward& kernel);
void check(const Linear& kernel);
void check(const LinearBackward& kernel);
void check(const Attention& kernel);
void check(const AttentionBackward& kernel);
void check(const CrossEntropy& kernel);
void check(const AdamW& kernel);
void check(const CopyColumns& kernel);
void check(const SwiGlu& kernel);
void check(const SwiGluBackward& kernel);
void check(const Rotate& kernel);
void check(const RotateBackward& kernel);
void check(const FillCache& kernel);
void check(const CachedAttention& kernel);

}  // namespace troupe::compute
