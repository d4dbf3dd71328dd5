#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

/// How a row of `qkv` is laid out for grouped-query attention: every query, then the keys, then the values.
/// Neighbouring query heads share a key and a value.
struct Heads {
  std::size_t queries = 0;
  std::size_t keys = 0;   ///< Divides `queries`. There are as many values.
  std::size_t width = 0;  ///< Of each head.

  [[nodiscard]] std::size_t query_cols() const { return queries * width; }
  [[nodiscard]] std::size_t key_cols() const { return keys * width; }
  [[nodiscard]] std::size_t qkv_cols() const { return query_cols() + 2 * key_cols(); }
  /// The key and value head that a query head attends with.
  [[nodiscard]] std::size_t key_of(std::size_t query) const { return query / (queries / keys); }

  /// Checks these numbers and a `qkv` that has them, and returns its type.
  [[nodiscard]] DType check(const ArgumentCheck& arguments, const Tensor& qkv) const {
    arguments.require(queries > 0 && width > 0, "there must be a head, at least 1 wide");
    arguments.require(keys > 0 && queries % keys == 0, "the key heads must divide the query heads");
    arguments.matrix("qkv", qkv, arguments.working_type("qkv", qkv), qkv.rows, qkv_cols());
    return qkv.type;
  }
};

}  // namespace troupe::compute
