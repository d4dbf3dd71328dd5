#pragma once

// The columns by which rows are sorted, grouped, joined and told apart.

#include "columns.hpp"

#include <cstdint>

namespace troupe::datasets::detail {

using RowList = std::vector<std::int64_t>;

[[nodiscard]] RowList row_numbers(std::int64_t first, std::int64_t count);

/// One step of SplitMix64. Samples and the order of a join's rows rely on it.
[[nodiscard]] constexpr std::uint64_t mix_bits(std::uint64_t bits) {
  bits += 0x9E37'79B9'7F4A'7C15;
  bits = (bits ^ bits >> 30U) * 0xBF58'476D'1CE4'E5B9;
  bits = (bits ^ bits >> 27U) * 0x94D0'49BB'1331'11EB;
  return bits ^ bits >> 31U;
}

/// A column in which equal values have equal bytes in every block: there is no dictionary, no -0.0, and one
/// NaN. JSON values are their text.
[[nodiscard]] Column key_column(const Column& column);
[[nodiscard]] Column key_column(const Batch& batch, const std::string& name);

/// The key columns under the names "0", "1" and so on, widened to `types` if that is not null. Lists and
/// objects are spelled in JSON.
[[nodiscard]] Batch equality_keys(const Batch& batch, const std::vector<std::string>& names,
                                  const Schema& types);
/// The same on every machine.
[[nodiscard]] std::vector<std::uint64_t> hash_rows(const Batch& keys);
/// Whether keys of these types that are not null have the same hash only if they are equal.
[[nodiscard]] bool has_exact_hashes(const arrow::Schema& keys);

}  // namespace troupe::datasets::detail
