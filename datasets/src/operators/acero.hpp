#pragma once

// Grouping and matching within a task are Acero's work. It runs on the calling thread.

#include "operators/keys.hpp"

namespace troupe::datasets::detail {

/// One of Arrow's functions "hash_<name>". Without `values`, it counts rows.
struct Reduction {
  std::string name;
  Column values;

  [[nodiscard]] std::string function() const { return values ? "hash_" + name : "hash_count_all"; }
};

/// As `reduce_by_key`, for keys of any type.
[[nodiscard]] std::vector<Column> reduce_with_acero(const std::vector<Column>& keys,
                                                    const std::vector<Reduction>& reductions);

/// Row numbers of the pairs whose keys are equal and not null, in no order.
struct RowPairs {
  Column probe;
  Column build;  ///< Null if only `Matched::ProbeRows` were asked for.
};
enum class Matched : bool { Pairs, ProbeRows };
[[nodiscard]] RowPairs match_keys(const Batch& probe, const Batch& build, Matched wanted);

}  // namespace troupe::datasets::detail
