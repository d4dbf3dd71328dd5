#include "operators/aggregate.hpp"

#include <troupe/runtime/error.hpp>

#include "operators/groups.hpp"
#include "types.hpp"

#include <arrow/array/builder_primitive.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

namespace troupe::datasets::detail {
namespace {

namespace kernels = arrow::compute;

constexpr std::array<const char*, 9> statistic_names{"count",          "sum",    "mean",     "min",   "max",
                                                     "count_distinct", "median", "variance", "stddev"};

// These end the names of partial results.
constexpr const char* whole_sum_mark = " (whole)";  ///< Integers are summed as decimals, which do not wrap.
constexpr const char* count_mark = " (count)";
constexpr const char* mean_mark = " (mean)";

const char* name_of(Statistic statistic) { return statistic_names.at(static_cast<std::size_t>(statistic)); }

Column as_doubles(const Column& column) {
  return must(kernels::Cast(*column, arrow::float64(), kernels::CastOptions::Unsafe()));
}

Column numbers_for(const Batch& batch, const Aggregate& aggregate) {
  Column values = column_named(batch, aggregate.column);
  if (values->type_id() == arrow::Type::DICTIONARY) values = key_column(values);
  const arrow::Type::type id = values->type_id();
  if (arrow::is_numeric(id) || arrow::is_decimal(id) || id == arrow::Type::BOOL || id == arrow::Type::NA)
    return values;
  throw InvalidArgument{fmt::format("the {} of \"{}\" needs numbers, and that column is {}",
                                    name_of(aggregate.statistic), aggregate.column,
                                    values->type()->ToString())};
}

/// The keys and reductions of one pass over a batch, by name.
class Grouping {
 public:
  Grouping(const Batch& batch, const std::vector<SortKey>& keys) {
    for (const SortKey& key : keys) {
      const bool holds_json = is_json(*column_named(batch, key.column)->type());
      if (holds_json) json_keys_.push_back(keys_.size());
      add_key(key.column, key_column(batch, key.column));
    }
  }

  void add_key(std::string name, Column column) {
    key_names_.push_back(std::move(name));
    keys_.push_back(std::move(column));
  }
  void reduce(std::string name, const char* function, Column values) {
    result_names_.push_back(std::move(name));
    reductions_.push_back({function, std::move(values)});
  }

  [[nodiscard]] Batch run() const { return named(reduce_by_key(keys_, reductions_)); }
  [[nodiscard]] Batch run_in_key_order() const { return named(reduce_in_key_order(keys_, reductions_)); }

 private:
  [[nodiscard]] Batch named(std::vector<Column> columns) const {
    for (const std::size_t key : json_keys_) columns[key] = as_json_column(to_text(columns[key]));
    std::vector<std::string> names = key_names_;
    names.insert(names.end(), result_names_.begin(), result_names_.end());
    return batch_of(names, columns, columns[0]->length());
  }

  std::vector<std::string> key_names_;
  std::vector<Column> keys_;
  std::vector<std::size_t> json_keys_;
  std::vector<std::string> result_names_;
  std::vector<Reduction> reductions_;
};

void add_partial(Grouping& grouping, const Batch& batch, const Aggregate& aggregate) {
  const std::string name = result_name(aggregate);
  const Statistic statistic = aggregate.statistic;
  if (statistic == Statistic::Count) {
    grouping.reduce(name, "count",
                    aggregate.column.empty() ? nullptr : column_named(batch, aggregate.column));
  } else if (statistic == Statistic::Min || statistic == Statistic::Max) {
    grouping.reduce(name, name_of(statistic), key_column(batch, aggregate.column));
  } else if (statistic == Statistic::CountDistinct) {
    grouping.add_key(name, key_column(batch, aggregate.column));
  } else {
    const Column values = numbers_for(batch, aggregate);
    if (statistic != Statistic::Sum) grouping.reduce(name + count_mark, "count", values);
    if (statistic == Statistic::Median) {
      grouping.add_key(name, as_doubles(values));
    } else if (statistic == Statistic::Variance || statistic == Statistic::StdDev) {
      grouping.reduce(name + mean_mark, "mean", as_doubles(values));
      grouping.reduce(name, "variance", as_doubles(values));
    } else if (arrow::is_integer(values->type_id()) || values->type_id() == arrow::Type::NA) {
      grouping.reduce(name + whole_sum_mark, "sum", must(kernels::Cast(*values, arrow::decimal128(38, 0))));
    } else {
      grouping.reduce(name, "sum", values);
    }
  }
}

/// A column may have held integers in some blocks, and fractions in others.
Column partial_results(const Batch& partial, const std::string& name) {
  const Column whole = partial->GetColumnByName(name + whole_sum_mark);
  const Column other = partial->GetColumnByName(name);
  if (!whole || !other) return whole ? whole : other;
  const Column widened = arrow::is_floating(other->type_id())
                             ? as_doubles(whole)
                             : must(kernels::Cast(*whole, other->type()), name);
  return must(kernels::CallFunction("coalesce", {other, widened})).make_array();
}

bool is_merged_from_lists(Statistic statistic) {
  return statistic == Statistic::Median || statistic == Statistic::Variance || statistic == Statistic::StdDev;
}

void add_merge(Grouping& grouping, const Batch& partial, const Aggregate& aggregate) {
  const std::string name = result_name(aggregate);
  const Statistic statistic = aggregate.statistic;
  const bool from_lists = is_merged_from_lists(statistic);
  const bool adds_up =
      statistic == Statistic::Count || statistic == Statistic::Sum || statistic == Statistic::Mean;
  grouping.reduce(name, from_lists ? "list" : (adds_up ? "sum" : name_of(statistic)),
                  partial_results(partial, name));
  for (const char* mark : {count_mark, mean_mark}) {
    if (const Column more = partial->GetColumnByName(name + mark))
      grouping.reduce(name + mark, from_lists ? "list" : "sum", more);
  }
}

template <class Value>
std::span<const Value> list_at(const Column& lists, std::int64_t row) {
  const auto& list = static_cast<const arrow::ListArray&>(*lists);
  return {list.values()->data()->GetValues<Value>(1) + list.value_offset(row),
          static_cast<std::size_t>(list.value_length(row))};
}

/// Each value comes `counts` times. NaN is the greatest, as it is in a sort.
std::optional<double> median_of(std::span<const double> values, std::span<const std::int64_t> counts) {
  std::vector<std::pair<double, std::int64_t>> counted;
  std::int64_t total = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (counts[i] > 0 && !std::isnan(values[i])) counted.emplace_back(values[i], counts[i]);
    total += counts[i];
  }
  if (total == 0) return std::nullopt;
  std::ranges::sort(counted);
  const auto at_rank = [&](std::int64_t rank) {
    const auto found =
        std::ranges::find_if(counted, [&](const auto& entry) { return (rank -= entry.second) < 0; });
    return found == counted.end() ? std::numeric_limits<double>::quiet_NaN() : found->first;
  };
  return std::midpoint(at_rank((total - 1) / 2), at_rank(total / 2));
}

/// Of the sample that some parts make together.
std::optional<double> variance_of(std::span<const double> variances, std::span<const double> means,
                                  std::span<const std::int64_t> counts) {
  double total = 0;
  double mean = 0;
  double squares = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] == 0) continue;
    const auto count = static_cast<double>(counts[i]);
    const double gap = means[i] - mean;
    const double share = count / (total + count);
    squares += variances[i] * count + gap * total * share * gap;
    mean += gap * share;
    total += count;
  }
  return total < 2 ? std::nullopt : std::optional{squares / (total - 1)};
}

Column result_from_lists(const Batch& merged, const std::string& name, Statistic statistic) {
  const Column values = column_named(merged, name);
  const Column counts = column_named(merged, name + count_mark);
  const Column means = merged->GetColumnByName(name + mean_mark);
  arrow::DoubleBuilder results;
  for (std::int64_t row = 0; row < merged->num_rows(); ++row) {
    const auto own = list_at<double>(values, row);
    const auto own_counts = list_at<std::int64_t>(counts, row);
    std::optional<double> result =
        means ? variance_of(own, list_at<double>(means, row), own_counts) : median_of(own, own_counts);
    if (result && statistic == Statistic::StdDev) result = std::sqrt(*result);
    must(result ? results.Append(*result) : results.AppendNull());
  }
  return must(results.Finish());
}

Column final_result(const Batch& partial, const Batch& merged, const Aggregate& aggregate) {
  const std::string name = result_name(aggregate);
  if (is_merged_from_lists(aggregate.statistic)) return result_from_lists(merged, name, aggregate.statistic);
  Column result = column_named(merged, name);
  if (aggregate.statistic == Statistic::Mean) {
    const Column count = column_named(merged, name + count_mark);
    return must(kernels::CallFunction("divide", {as_doubles(result), as_doubles(count)})).make_array();
  }
  if (partial->GetColumnByName(name)) return result;
  return must(kernels::Cast(*result, arrow::int64()), name + " is past the range of int64");
}

}  // namespace

std::string result_name(const Aggregate& aggregate) {
  if (!aggregate.name.empty()) return aggregate.name;
  return fmt::format("{}{}{}", name_of(aggregate.statistic), aggregate.column.empty() ? "" : "_",
                     aggregate.column);
}

Batch aggregate_partly(const Batch& batch, const std::vector<SortKey>& keys,
                       const std::vector<Aggregate>& aggregates) {
  Grouping grouping{batch, keys};
  for (const Aggregate& aggregate : aggregates) add_partial(grouping, batch, aggregate);
  return grouping.run();
}

Batch merge_aggregates(const Batch& partial, const std::vector<SortKey>& keys,
                       const std::vector<Aggregate>& aggregates) {
  Grouping grouping{partial, keys};
  for (const Aggregate& aggregate : aggregates) add_merge(grouping, partial, aggregate);
  const Batch merged = grouping.run_in_key_order();
  std::vector<std::string> names(keys.size());
  std::ranges::transform(keys, names.begin(), &SortKey::column);
  std::vector<Column> columns = select_columns(merged, names)->columns();
  for (const Aggregate& aggregate : aggregates) {
    names.push_back(result_name(aggregate));
    columns.push_back(final_result(partial, merged, aggregate));
  }
  return batch_of(names, columns, merged->num_rows());
}

}  // namespace troupe::datasets::detail
