#pragma once

#include <troupe/compute/op.hpp>
#include <troupe/compute/ops/heads.hpp>

#include <span>

namespace troupe::compute {

/// Sequences of any lengths, one after another in the rows of a matrix. Rows after the last are padding.
struct PackedSequences {
  Tensor offsets;  ///< I32: the first row of each sequence, from 0, and then the end of the last
  std::span<const std::int32_t> host_offsets;  ///< The same numbers, in host memory. Read during the call.
  /// Bounds that hold for every batch of a run, so that a device can make one plan for them all.
  std::size_t most_sequences = 0;
  std::size_t most_length = 0;
  std::size_t most_rows = 0;

  [[nodiscard]] std::size_t count() const { return host_offsets.size() - 1; }
  [[nodiscard]] std::size_t first_row(std::size_t index) const {
    return static_cast<std::size_t>(host_offsets[index]);
  }
  [[nodiscard]] std::size_t length(std::size_t index) const {
    return first_row(index + 1) - first_row(index);
  }
  [[nodiscard]] std::size_t end_row() const { return first_row(count()); }
};

/// Causal attention: output = softmax(Q * transpose(K) / sqrt(head width)) * V for each sequence and query
/// head. A row sees itself and the earlier rows of its own sequence. Padding gets zeros in every output.
struct PackedAttention {
  static constexpr const char* name = "PackedAttention";

  PackedSequences sequences;
  Heads heads;
  std::size_t window = 0;  ///< If it is not 0, a row sees only this many rows, itself included.
  Tensor qkv;              ///< [R, heads.qkv_cols()]
  Tensor output;           ///< [R, heads.query_cols()]
  Tensor statistics;       ///< F32 [R, heads.queries]: the log of each softmax's denominator
};

/// Computes the gradient of PackedAttention's `qkv` from that of its output. It overwrites `d_qkv`.
struct PackedAttentionBackward {
  static constexpr const char* name = "PackedAttentionBackward";

  PackedAttention forward;  ///< With the output and statistics that it left, on the same device.
  Tensor d_output;
  Tensor d_qkv;
};

inline void check(const PackedAttention& op) {
  const ArgumentCheck arguments{PackedAttention::name};
  const PackedSequences& sequences = op.sequences;
  const std::size_t rows = op.qkv.rows;
  arguments.matrix("output", op.output, op.heads.check(arguments, op.qkv), rows, op.heads.query_cols());
  arguments.matrix("statistics", op.statistics, DType::F32, rows, op.heads.queries);
  arguments.require(!sequences.host_offsets.empty() && sequences.host_offsets[0] == 0,
                    "the offsets must start at 0");
  arguments.vector("offsets", sequences.offsets, DType::I32, sequences.host_offsets.size());
  for (std::size_t index = 0; index < sequences.count(); ++index) {
    arguments.require(sequences.host_offsets[index] < sequences.host_offsets[index + 1],
                      "the offsets must rise");
    arguments.require(sequences.length(index) <= sequences.most_length,
                      "a sequence is longer than most_length");
  }
  arguments.require(sequences.end_row() <= rows, "the sequences must lie within the rows of qkv");
  arguments.require(sequences.count() <= sequences.most_sequences && rows <= sequences.most_rows,
                    "there are more sequences than most_sequences, or more rows than most_rows");
}

inline void check(const PackedAttentionBackward& op) {
  check(op.forward);
  const ArgumentCheck arguments{PackedAttentionBackward::name};
  arguments.like("d_output", op.d_output, op.forward.output);
  arguments.like("d_qkv", op.d_qkv, op.forward.qkv);
}

// The same for sequences of one length, with a key and a value for every head.

struct AttentionShape {
  std::size_t sequences = 0;
  std::size_t length = 0;
  std::size_t heads = 0;
  std::size_t head_width = 0;

  [[nodiscard]] std::size_t rows() const { return sequences * length; }
  [[nodiscard]] std::size_t width() const { return heads * head_width; }
};

namespace detail {

inline void check_attention(const ArgumentCheck& arguments, const AttentionShape& shape, const Tensor& qkv,
                            const Tensor& output, const Tensor& statistics) {
  const DType type = arguments.working_type("qkv", qkv);
  arguments.require(shape.width() > 0, "heads and head_width must be at least 1");
  arguments.matrix("qkv", qkv, type, shape.rows(), 3 * shape.width());
  arguments.matrix("output", output, type, shape.rows(), shape.width());
  arguments.vector("statistics", statistics, DType::F32, shape.rows() * shape.heads);
}

}  // namespace detail

/// Causal attention: output = softmax(Q * transpose(K) / sqrt(head_width)) * V for each sequence and
/// head, where a row sees itself and the rows before it. So padding at a sequence's end needs no mask.
struct Attention {
  static constexpr const char* name = "Attention";

  AttentionShape shape;
  Tensor qkv;         ///< [rows, 3 * width]: a row is every head's query, then the keys, then the values
  Tensor output;      ///< [rows, width]
  Tensor statistics;  ///< F32 [sequences * heads, length]: the log of each softmax's denominator
};

inline void check(const Attention& op) {
  detail::check_attention(ArgumentCheck{Attention::name}, op.shape, op.qkv, op.output, op.statistics);
}

/// Computes the gradient of Attention's `qkv` from that of its output. It overwrites `d_qkv`.
struct AttentionBackward {
  static constexpr const char* name = "AttentionBackward";

  AttentionShape shape;
  Tensor qkv;         ///< [rows, 3 * width]
  Tensor output;      ///< As Attention left it.
  Tensor statistics;  ///< As Attention left them, on the same device.
  Tensor d_output;    ///< [rows, width]
  Tensor d_qkv;       ///< [rows, 3 * width]
};

inline void check(const AttentionBackward& op) {
  const ArgumentCheck arguments{AttentionBackward::name};
  detail::check_attention(arguments, op.shape, op.qkv, op.output, op.statistics);
  arguments.like("d_output", op.d_output, op.output);
  arguments.like("d_qkv", op.d_qkv, op.qkv);
}

}  // namespace troupe::compute
