#include "operators/acero.hpp"

#include <arrow/acero/exec_plan.h>
#include <arrow/acero/options.h>
#include <arrow/table.h>

namespace troupe::datasets::detail {
namespace {

using arrow::acero::Declaration;

Declaration source_of(const std::vector<Column>& columns) {
  // Slices of this many rows stay in the cache from one kernel to the next.
  constexpr std::int64_t slice_rows = 1 << 15;
  const Schema schema = numbered_batch(columns, columns[0]->length())->schema();
  return {"table_source",
          arrow::acero::TableSourceNodeOptions{arrow::Table::Make(schema, columns), slice_rows}};
}

std::vector<Column> results_of(Declaration plan, std::string_view verb) {
  const auto table = must(arrow::acero::DeclarationToTable(std::move(plan), /*use_threads=*/false), verb);
  return must(table->CombineChunksToBatch(), verb)->columns();
}

std::vector<arrow::FieldRef> first_fields(std::size_t count) {
  std::vector<arrow::FieldRef> fields(count);
  for (std::size_t i = 0; i < count; ++i) fields[i] = static_cast<int>(i);
  return fields;
}

Declaration numbered_source(const Batch& keys) {
  std::vector<Column> columns = keys->columns();
  columns.push_back(column_of(row_numbers(0, keys->num_rows())));
  return source_of(columns);
}

}  // namespace

std::vector<Column> reduce_with_acero(const std::vector<Column>& keys,
                                      const std::vector<Reduction>& reductions) {
  std::vector<Column> columns = keys;
  std::vector<arrow::compute::Aggregate> aggregates;
  aggregates.reserve(reductions.size());
  for (const Reduction& reduction : reductions) {
    std::vector<arrow::FieldRef> target;
    if (reduction.values) {
      target.emplace_back(static_cast<int>(columns.size()));
      columns.push_back(reduction.values);
    }
    aggregates.emplace_back(reduction.function(), nullptr, std::move(target), reduction.name);
  }
  return results_of({"aggregate",
                     {source_of(columns)},
                     arrow::acero::AggregateNodeOptions{aggregates, first_fields(keys.size())}},
                    "group_by");
}

RowPairs match_keys(const Batch& probe, const Batch& build, Matched wanted) {
  const bool pairs = wanted == Matched::Pairs;
  const std::vector<arrow::FieldRef> keys = first_fields(probe->num_columns());
  const std::vector<arrow::FieldRef> row{probe->num_columns()};
  arrow::acero::HashJoinNodeOptions options{
      pairs ? arrow::acero::JoinType::INNER : arrow::acero::JoinType::LEFT_SEMI, keys, keys, row,
      pairs ? row : std::vector<arrow::FieldRef>{}};
  options.disable_bloom_filter = true;  // It serves only to spare an earlier join.
  const std::vector<Column> rows =
      results_of({"hashjoin", {numbered_source(probe), numbered_source(build)}, options}, "join");
  return {rows[0], pairs ? rows[1] : nullptr};
}

}  // namespace troupe::datasets::detail
