// Arrow sorts by comparing. One key of numbers or times is several times faster by its bits.

#include "operators/ordering.hpp"

#include "types.hpp"

#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>

namespace troupe::datasets::detail {
namespace {

using Codes = std::vector<std::uint64_t>;

constexpr std::uint64_t top_bit = std::uint64_t{1} << 63U;

template <class Value, class Encode>
Codes encoded(const Column& column, const Encode& encode) {
  const auto* values = column->data()->GetValues<Value>(1);
  Codes codes(column->length());
  std::transform(values, values + codes.size(), codes.begin(), encode);
  return codes;
}

/// Unsigned numbers in the order of the column's values, if its type has such. Those of nulls mean nothing.
std::optional<Codes> codes_of(const Column& column, bool descending) {
  const std::uint64_t flip = descending ? UINT64_MAX : 0;
  const arrow::Type::type id = column->type_id();
  const auto of_integer = [flip](std::int64_t value) {
    return static_cast<std::uint64_t>(value) ^ top_bit ^ flip;
  };
  const auto of_fraction = [flip](double value) {
    const auto bits = std::bit_cast<std::uint64_t>(value);
    return std::isnan(value) ? UINT64_MAX : (bits >= top_bit ? ~bits : bits | top_bit) ^ flip;
  };
  if (id == arrow::Type::DOUBLE) return encoded<double>(column, of_fraction);
  if (id == arrow::Type::FLOAT) return encoded<float>(column, of_fraction);
  if (id == arrow::Type::UINT64)
    return encoded<std::uint64_t>(column, [flip](auto value) { return value ^ flip; });
  if (id == arrow::Type::INT64 || id == arrow::Type::TIMESTAMP)
    return encoded<std::int64_t>(column, of_integer);
  if (id == arrow::Type::INT32 || id == arrow::Type::DATE32) return encoded<std::int32_t>(column, of_integer);
  return std::nullopt;
}

struct CodedRow {
  std::uint64_t code;
  std::int64_t row;
};

/// A stable radix sort from the highest bits in which the codes differ. `spare` is as long as `rows`.
void sort_by_code(std::span<CodedRow> rows, std::span<CodedRow> spare) {
  constexpr std::size_t few = 24;
  constexpr int most_bits = 11;
  if (rows.size() <= few) {
    for (std::size_t sorted = 1; sorted < rows.size(); ++sorted) {
      const CodedRow next = rows[sorted];
      std::size_t place = sorted;
      for (; place > 0 && rows[place - 1].code > next.code; --place) rows[place] = rows[place - 1];
      rows[place] = next;
    }
    return;
  }
  if (std::ranges::is_sorted(rows, {}, &CodedRow::code)) return;
  std::uint64_t least = UINT64_MAX;
  std::uint64_t greatest = 0;
  for (const CodedRow& row : rows) {
    least = std::min(least, row.code);
    greatest = std::max(greatest, row.code);
  }
  const int bits = std::min(most_bits, static_cast<int>(std::bit_width(rows.size())));
  const int shift = std::max(static_cast<int>(std::bit_width(greatest - least)) - bits, 0);
  std::vector<std::uint32_t> ends(((greatest - least) >> shift) + 1);
  for (const CodedRow& row : rows) ++ends[(row.code - least) >> shift];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
  for (const CodedRow& row : rows) spare[ends[(row.code - least) >> shift]++] = row;
  std::uint32_t begin = 0;
  for (const std::uint32_t end : ends) {
    if (end - begin > 1) sort_by_code(spare.subspan(begin, end - begin), rows.subspan(begin, end - begin));
    begin = end;
  }
  std::ranges::copy(spare, rows.begin());
}

RowList rows_sorted_by_code(const Codes& codes, const arrow::Array& column) {
  std::vector<CodedRow> coded;
  coded.reserve(codes.size());
  RowList nulls;
  const bool has_nulls = column.null_count() > 0;
  for (std::int64_t row = 0; row < column.length(); ++row) {
    if (has_nulls && column.IsNull(row)) {
      nulls.push_back(row);
    } else {
      coded.push_back({codes[row], row});
    }
  }
  std::vector<CodedRow> spare(coded.size());
  sort_by_code(coded, spare);
  RowList rows(codes.size());
  std::ranges::copy(nulls, std::ranges::transform(coded, rows.begin(), &CodedRow::row).out);
  return rows;
}

/// A binary search without branches, since a row's rank is as good as random.
std::uint32_t count_below(const Codes& bounds, std::uint64_t code) {
  std::size_t first = 0;
  for (std::size_t count = bounds.size(); count > 1; count -= count / 2)
    first += bounds[first + count / 2 - 1] < code ? count / 2 : 0;
  return static_cast<std::uint32_t>(first + (bounds[first] < code ? 1 : 0));
}

/// For one key without nulls, and the rows' numbers after it if there are two columns.
std::optional<std::vector<std::uint32_t>> ranks_by_code(const Batch& keys, const Batch& bounds,
                                                        bool descending) {
  if (keys->column(0)->null_count() > 0 || bounds->column(0)->null_count() > 0 || bounds->num_rows() == 0 ||
      !keys->schema()->Equals(*bounds->schema()))
    return std::nullopt;
  const std::optional<Codes> codes = codes_of(keys->column(0), descending);
  const std::optional<Codes> limits = codes_of(bounds->column(0), descending);
  if (!codes || !limits) return std::nullopt;
  const bool numbered = keys->num_columns() == 2;
  const auto* rows = numbered ? keys->column_data(1)->GetValues<std::int64_t>(1) : nullptr;
  const auto* bound_rows = numbered ? bounds->column_data(1)->GetValues<std::int64_t>(1) : nullptr;
  std::vector<std::uint32_t> ranks(codes->size());
  for (std::size_t row = 0; row < ranks.size(); ++row) {
    const std::uint64_t code = (*codes)[row];
    std::uint32_t rank = count_below(*limits, code);
    while (numbered && rank < limits->size() && (*limits)[rank] == code && bound_rows[rank] < rows[row])
      ++rank;
    ranks[row] = rank;
  }
  return ranks;
}

}  // namespace

RowList sorted_rows(const Batch& keys, const std::vector<SortKey>& order) {
  if (keys->num_columns() == 1 && keys->num_rows() <= UINT32_MAX) {
    if (const auto codes = codes_of(keys->column(0), order[0].descending))
      return rows_sorted_by_code(*codes, *keys->column(0));
  }
  arrow::compute::SortOptions options;
  for (int i = 0; i < keys->num_columns(); ++i) {
    const bool descending = std::cmp_less(i, order.size()) && order[i].descending;
    options.sort_keys.emplace_back(
        i, descending ? arrow::compute::SortOrder::Descending : arrow::compute::SortOrder::Ascending);
  }
  const Column sorted = must(arrow::compute::SortIndices(keys, options), "sort");
  const auto* rows = sorted->data()->GetValues<std::int64_t>(1);
  return {rows, rows + sorted->length()};
}

std::vector<std::uint32_t> ranks_among(const Batch& keys, const Batch& bounds,
                                       const std::vector<SortKey>& order) {
  if (order.size() == 1) {
    if (auto ranks = ranks_by_code(keys, bounds, order[0].descending)) return std::move(*ranks);
  }
  // Sorting the bounds in among the keys shows where they cut, whatever their types.
  std::vector<std::uint32_t> ranks(keys->num_rows());
  std::uint32_t passed = 0;
  for (const std::int64_t row : sorted_rows(concatenate({keys, bounds}), order)) {
    if (row < keys->num_rows()) {
      ranks[row] = passed;
    } else {
      ++passed;
    }
  }
  return ranks;
}

}  // namespace troupe::datasets::detail
