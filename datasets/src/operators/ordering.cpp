#include "operators/ordering.hpp"

#include "operators/sort_codes.hpp"
#include "types.hpp"

#include <arrow/compute/api_vector.h>

namespace troupe::datasets::detail {
namespace {

bool descends(const std::vector<SortKey>& order, int key) {
  return std::cmp_less(key, order.size()) && order[key].descending;
}

struct CodedKey {
  Column column;
  bool descending = false;
  std::optional<Codes> codes;  ///< Text has none, since it is coded a few bytes at a time.
};

/// Nothing if a key's type has no codes.
std::optional<std::vector<CodedKey>> coded_keys(const Batch& keys, const std::vector<SortKey>& order) {
  if (keys->num_rows() > UINT32_MAX) return std::nullopt;
  std::vector<CodedKey> coded;
  for (int i = 0; i < keys->num_columns(); ++i) {
    const Column column = keys->column(i);
    coded.push_back({column, descends(order, i), codes_of(column, descends(order, i))});
    if (!coded.back().codes && !arrow::is_binary_like(column->type_id())) return std::nullopt;
  }
  return coded;
}

/// Sorts all rows by the first key, and then each run of tied rows by what comes next.
class CodeSorter {
 public:
  CodeSorter(std::vector<CodedKey> keys, std::int64_t rows)
      : keys_{std::move(keys)}, rows_(rows), spare_(rows) {
    for (std::int64_t row = 0; row < rows; ++row) rows_[row].row = row;
    sorted_.repeats.resize(rows);
  }

  SortedRows run() && {
    add_tie({.end = rows_.size()});
    while (!ties_.empty()) {
      const Tie tie = ties_.back();
      ties_.pop_back();
      sort(tie);
    }
    sorted_.rows.resize(rows_.size());
    std::ranges::transform(rows_, sorted_.rows.begin(), &CodedRow::row);
    return std::move(sorted_);
  }

 private:
  /// Rows that are equal in the keys before `key`, and in the first `depth` bytes of that one.
  struct Tie {
    std::size_t begin = 0;
    std::size_t end = 0;
    std::size_t key = 0;
    std::size_t depth = 0;
  };

  void add_tie(const Tie& tie) {
    if (tie.end - tie.begin < 2) return;
    if (tie.key < keys_.size()) {
      ties_.push_back(tie);
    } else {
      std::fill_n(&sorted_.repeats[tie.begin + 1], tie.end - tie.begin - 1, 1);
    }
  }

  /// Returns where the nulls begin.
  std::size_t move_nulls_last(const Tie& tie, const arrow::Array& column) {
    std::size_t end = tie.begin;
    std::size_t nulls = 0;
    for (std::size_t i = tie.begin; i < tie.end; ++i) {
      if (column.IsNull(rows_[i].row)) {
        spare_[nulls++] = rows_[i];
      } else {
        rows_[end++] = rows_[i];
      }
    }
    std::copy_n(spare_.data(), nulls, rows_.data() + end);
    return end;
  }

  void sort(Tie tie) {
    const CodedKey& key = keys_[tie.key];
    if (tie.depth == 0 && key.column->null_count() > 0) {
      const std::size_t first_null = move_nulls_last(tie, *key.column);
      add_tie({first_null, tie.end, tie.key + 1});
      tie.end = first_null;
    }
    const std::span rows{rows_.data() + tie.begin, tie.end - tie.begin};
    const std::uint64_t flip = key.descending ? UINT64_MAX : 0;
    if (key.codes) {
      for (CodedRow& row : rows) row.code = (*key.codes)[row.row];
    } else {
      const auto& texts = static_cast<const arrow::BinaryArray&>(*key.column);
      for (CodedRow& row : rows) row.code = code_of_text(texts.GetView(row.row).substr(tie.depth)) ^ flip;
    }
    sort_by_code(rows, {spare_.data(), rows.size()});
    for (std::size_t begin = tie.begin, end = begin; begin < tie.end; begin = end) {
      const std::uint64_t code = rows_[begin].code;
      while (end < tie.end && rows_[end].code == code) ++end;
      if (!key.codes && text_goes_on(code ^ flip)) {
        add_tie({begin, end, tie.key, tie.depth + text_bytes_in_code});
      } else {
        add_tie({begin, end, tie.key + 1});
      }
    }
  }

  std::vector<CodedKey> keys_;
  std::vector<CodedRow> rows_;
  std::vector<CodedRow> spare_;
  std::vector<Tie> ties_;
  SortedRows sorted_;
};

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

std::optional<SortedRows> sorted_by_codes(const Batch& keys, const std::vector<SortKey>& order) {
  std::optional<std::vector<CodedKey>> coded = coded_keys(keys, order);
  if (!coded) return std::nullopt;
  return CodeSorter{std::move(*coded), keys->num_rows()}.run();
}

RowList sorted_rows(const Batch& keys, const std::vector<SortKey>& order) {
  if (std::optional<SortedRows> sorted = sorted_by_codes(keys, order)) return std::move(sorted->rows);
  arrow::compute::SortOptions options;
  for (int i = 0; i < keys->num_columns(); ++i) {
    options.sort_keys.emplace_back(
        i, descends(order, i) ? arrow::compute::SortOrder::Descending : arrow::compute::SortOrder::Ascending);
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
