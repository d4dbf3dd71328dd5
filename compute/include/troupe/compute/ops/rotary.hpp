#pragma once

#include <troupe/compute/op.hpp>
#include <troupe/compute/ops/attention.hpp>

namespace troupe::compute {

/// Rotary positions, in place. In each query and key, elements i and i + width / 2 are turned as a pair by
/// position * frequencies[i], and scaled by `magnitude`. With `backward` they turn the other way, which makes
/// the gradient of the result into that of the input.
struct RotateHeads {
  static constexpr const char* name = "RotateHeads";

  Heads heads;         ///< Their width is even.
  Tensor qkv;          ///< [R, heads.qkv_cols()]
  Tensor positions;    ///< I32, R elements
  Tensor frequencies;  ///< F32, heads.width / 2 elements
  float magnitude = 1;
  bool backward = false;
};

inline void check(const RotateHeads& op) {
  const ArgumentCheck arguments{RotateHeads::name};
  static_cast<void>(op.heads.check(arguments, op.qkv));
  arguments.require(op.heads.width % 2 == 0, "a head's width must be even");
  arguments.vector("positions", op.positions, DType::I32, op.qkv.rows);
  arguments.vector("frequencies", op.frequencies, DType::F32, op.heads.width / 2);
}

// The same for `Attention`, which needs a key and a value for every head.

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

namespace detail {

inline void check_rotation(const ArgumentCheck& arguments, const Rotation& rotation, const Tensor& grouped,
                           const Tensor& qkv) {
  const AttentionShape& shape = rotation.shape;
  const DType type = arguments.working_type("qkv", qkv);
  arguments.require(shape.width() > 0 && shape.head_width % 2 == 0,
                    "head_width must be even, and heads above 0");
  arguments.require(rotation.kv_heads > 0 && shape.heads % rotation.kv_heads == 0,
                    "kv_heads must divide heads");
  arguments.vector("positions", rotation.positions, DType::I32, shape.rows());
  arguments.vector("frequencies", rotation.frequencies, DType::F32, shape.head_width / 2);
  arguments.matrix("grouped", grouped, type, shape.rows(), rotation.grouped_width());
  arguments.matrix("qkv", qkv, type, shape.rows(), 3 * shape.width());
}

}  // namespace detail

/// Turns queries and keys, and repeats each key and value for the heads that share it.
struct Rotate {
  static constexpr const char* name = "Rotate";

  Rotation rotation;
  Tensor grouped;  ///< [rows, grouped_width]: a row is the queries, then kv_heads keys, then their values
  Tensor qkv;      ///< [rows, 3 * width], as Attention takes it
};

inline void check(const Rotate& op) {
  detail::check_rotation(ArgumentCheck{Rotate::name}, op.rotation, op.grouped, op.qkv);
}

/// Computes the gradient of Rotate's `grouped` from that of its `qkv`. It overwrites `d_grouped`. A shared
/// key or value gets the sum over the heads that share it.
struct RotateBackward {
  static constexpr const char* name = "RotateBackward";

  Rotation rotation;
  Tensor d_qkv;      ///< [rows, 3 * width]
  Tensor d_grouped;  ///< [rows, grouped_width]
};

inline void check(const RotateBackward& op) {
  detail::check_rotation(ArgumentCheck{RotateBackward::name}, op.rotation, op.d_grouped, op.d_qkv);
}

}  // namespace troupe::compute
