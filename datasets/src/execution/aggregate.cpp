#include "execution/aggregate.hpp"

#include <troupe/runtime/error.hpp>

#include "columns.hpp"

#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/function.h>
#include <arrow/compute/kernel.h>
#include <arrow/compute/registry.h>
#include <arrow/compute/row/grouper.h>
#include <fmt/core.h>

#include <array>

namespace troupe::datasets::detail {
namespace {

namespace kernels = arrow::compute;

constexpr std::array<std::string_view, 5> statistic_names{"count", "sum", "mean", "min", "max"};

/// Integers are summed as decimals, which do not wrap. This ends the name of such a partial sum.
constexpr std::string_view whole_sum_mark = " (whole)";

/// A batch's rows, grouped by key, and the result that is being put together.
class Groups {
 public:
  Groups(const Batch& batch, const std::vector<SortKey>& keys) {
    kernels::ExecBatch values{{}, batch->num_rows()};
    for (const SortKey& key : keys) {
      names_.push_back(key.column);
      values.values.emplace_back(key_column(batch, key.column));
    }
    const auto grouper = must(kernels::Grouper::Make(values.GetTypes()), "group_by");
    ids_ = must(grouper->Consume(kernels::ExecSpan{values}));
    count_ = grouper->num_groups();
    const kernels::ExecBatch distinct = must(grouper->GetUniques());
    for (const arrow::Datum& key : distinct.values) columns_.push_back(key.make_array());
  }

  /// One value for each group, from Arrow's kernel "hash_<statistic>". Without `values`, it counts rows.
  [[nodiscard]] Column reduce(std::string_view statistic, const Column& values) const {
    kernels::ExecBatch input{{ids_}, ids_.length()};
    if (values) input.values.insert(input.values.begin(), values);
    const auto function = must(kernels::GetFunctionRegistry()->GetFunction(
        fmt::format("hash_{}", values ? statistic : "count_all")));
    const std::vector<arrow::TypeHolder> types = input.GetTypes();
    const auto* kernel =
        static_cast<const kernels::HashAggregateKernel*>(must(function->DispatchExact(types), "group_by"));
    kernels::KernelContext context{kernels::default_exec_context(), kernel};
    const auto state = must(kernel->init(&context, {kernel, types, function->default_options()}));
    context.SetState(state.get());
    must(kernel->resize(&context, count_));
    must(kernel->consume(&context, kernels::ExecSpan{input}));
    arrow::Datum result;
    must(kernel->finalize(&context, &result));
    return result.make_array();
  }

  void add(std::string name, Column column) {
    names_.push_back(std::move(name));
    columns_.push_back(std::move(column));
  }
  [[nodiscard]] Batch result() const { return batch_of(names_, columns_, count_); }

 private:
  arrow::Datum ids_;
  std::int64_t count_ = 0;
  std::vector<std::string> names_;
  std::vector<Column> columns_;
};

std::string_view name_of(Statistic statistic) {
  return statistic_names.at(static_cast<std::size_t>(statistic));
}

Column as_doubles(const Column& column) {
  return must(kernels::Cast(*column, arrow::float64(), kernels::CastOptions::Unsafe()));
}

/// A column may have held integers in some blocks, and fractions in others.
Column partial_results(const Batch& partial, const std::string& name) {
  const Column whole = partial->GetColumnByName(name + std::string{whole_sum_mark});
  const Column other = partial->GetColumnByName(name);
  if (!whole || !other) return whole ? whole : other;
  const Column widened = arrow::is_floating(other->type_id())
                             ? as_doubles(whole)
                             : must(kernels::Cast(*whole, other->type()), name);
  return must(kernels::CallFunction("coalesce", {other, widened})).make_array();
}

}  // namespace

std::string result_name(const Aggregate& aggregate) {
  if (!aggregate.name.empty()) return aggregate.name;
  return fmt::format("{}{}{}", name_of(aggregate.statistic), aggregate.column.empty() ? "" : "_",
                     aggregate.column);
}

Column key_column(const Batch& batch, const std::string& name) {
  Column column = column_named(batch, name);
  if (column->type_id() != arrow::Type::DICTIONARY) return column;
  return must(
      kernels::Cast(*column, static_cast<const arrow::DictionaryType&>(*column->type()).value_type()));
}

Batch aggregate_partly(const Batch& batch, const std::vector<SortKey>& keys,
                       const std::vector<Aggregate>& aggregates) {
  Groups groups{batch, keys};
  for (const Aggregate& aggregate : aggregates) {
    const std::string name = result_name(aggregate);
    const Column values = aggregate.column.empty() ? nullptr : key_column(batch, aggregate.column);
    const bool sums = aggregate.statistic == Statistic::Sum || aggregate.statistic == Statistic::Mean;
    if (sums && (arrow::is_integer(values->type_id()) || values->type_id() == arrow::Type::NA)) {
      groups.add(name + std::string{whole_sum_mark},
                 groups.reduce("sum", must(kernels::Cast(*values, arrow::decimal128(38, 0)))));
    } else {
      groups.add(name, groups.reduce(sums ? "sum" : name_of(aggregate.statistic), values));
    }
    if (aggregate.statistic == Statistic::Mean) groups.add(name + " (count)", groups.reduce("count", values));
  }
  return groups.result();
}

Batch merge_aggregates(const Batch& partial, const std::vector<SortKey>& keys,
                       const std::vector<Aggregate>& aggregates) {
  Groups groups{partial, keys};
  for (const Aggregate& aggregate : aggregates) {
    const std::string name = result_name(aggregate);
    const bool is_whole = !partial->GetColumnByName(name);
    const bool is_extreme = aggregate.statistic == Statistic::Min || aggregate.statistic == Statistic::Max;
    Column merged =
        groups.reduce(is_extreme ? name_of(aggregate.statistic) : "sum", partial_results(partial, name));
    if (aggregate.statistic == Statistic::Mean) {
      const Column count = groups.reduce("sum", column_named(partial, name + " (count)"));
      merged = must(kernels::CallFunction("divide", {as_doubles(merged), as_doubles(count)})).make_array();
    } else if (is_whole) {
      merged = must(kernels::Cast(*merged, arrow::int64()), name + " is past the range of int64");
    }
    groups.add(name, merged);
  }
  return groups.result();
}

}  // namespace troupe::datasets::detail
