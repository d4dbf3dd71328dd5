// Building plans. dataset_runs.cpp runs them.

#include <troupe/datasets/dataset.hpp>

#include "columns.hpp"
#include "execution/aggregate.hpp"
#include "execution/pool_room.hpp"
#include "execution/tasks.hpp"
#include "formats/inputs.hpp"
#include "rebatcher.hpp"

#include <arrow/compute/expression.h>
#include <arrow/table.h>
#include <arrow/util/byte_size.h>
#include <fmt/format.h>

#include <set>

namespace troupe::datasets {
namespace {

using detail::Operator;
using detail::Plan;

template <auto Function, class... Given>
Plan with_step(const Plan& input, std::string label, const Given&... arguments) {
  Plan plan = input.fusable();
  plan.chain.steps.push_back({std::move(label), detail::name_of(&detail::bind_function<Function>),
                              detail::pack_arguments(std::tie(arguments...))});
  return plan;
}

void require_distinct(std::string_view verb, const std::vector<std::string>& columns) {
  if (columns.empty()) throw InvalidArgument{fmt::format("{} needs at least one column", verb)};
  std::set<std::string_view> seen;
  for (const std::string& column : columns) {
    if (!seen.insert(column).second)
      throw InvalidArgument{fmt::format("{} has the column \"{}\" twice", verb, column)};
  }
}

void require_within(std::string_view option, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    throw InvalidArgument{fmt::format("{} is {}; it must be from {} to {}", option, value, least, most)};
  }
}

void explain_into(const Plan& plan, std::size_t indent, std::string& text) {
  for (const Plan& input : plan.inputs) explain_into(input, indent + (plan.inputs.size() > 1 ? 2 : 0), text);
  text += std::string(indent, ' ') + plan.name() + '\n';
}

}  // namespace

Dataset::Dataset(Context context, Plan plan, const ExecutionOptions& options)
    : context_{std::move(context)},
      plan_{std::make_shared<const Plan>(std::move(plan))},
      options_{options},
      board_{std::make_shared<detail::StatsBoard>()} {
  detail::require_datasets_added(context_);
}

Dataset Dataset::planned(Plan plan) const { return {context_, std::move(plan), options_}; }

Dataset Dataset::read(const Context& context, const std::vector<std::string>& paths,
                      const ReadOptions& options) {
  if (!options.columns.empty()) require_distinct("read", options.columns);
  std::vector<std::string> files = find_input(paths, options);
  if (!options.path_columns && path_values(files.front()) != path_values(files.back())) {
    context.warn("folders called NAME=VALUE give the rows no column, unless --path-columns is given");
  }
  return {context, {.kind = Operator::Read, .files = std::move(files), .read = options}, {}};
}

Dataset Dataset::range(const Context& context, std::int64_t rows, std::int64_t block_rows) {
  require_within("rows", rows, 0, INT64_MAX / 2);
  require_within("block_rows", block_rows, 1, 1 << 27);
  return {context,
          {.kind = Operator::Range, .number = static_cast<std::uint64_t>(rows), .block_rows = block_rows},
          {}};
}

Dataset Dataset::from_table(const Context& context, const arrow::Table& table) {
  Plan plan{.kind = Operator::Blocks};
  const auto add = [&](const Batch& batch) {
    const detail::Parcel parcel{.block = Block{*batch}};
    plan.pieces.push_back(detail::Piece::whole(context.put(parcel), batch->num_rows(), parcel.block.size(),
                                               pack_schema(batch->schema())));
  };
  arrow::TableBatchReader batches{table};
  batches.set_chunksize(
      table.num_rows() /
          (arrow::util::TotalBufferSize(table) / static_cast<std::int64_t>(ReadOptions{}.block_bytes) + 1) +
      1);
  while (const Batch batch = must(batches.Next())) add(batch);
  if (plan.pieces.empty()) add(must(arrow::RecordBatch::MakeEmpty(table.schema())));
  return {context, std::move(plan), {}};
}

Dataset Dataset::with(const ExecutionOptions& options) const {
  if (options.memory_budget == 0) throw InvalidArgument{"memory_budget is 0; it must be at least 1"};
  if ((options.map_locality.value_or(false) || options.split_locality.value_or(false)) &&
      !context_.locality()) {
    throw InvalidArgument{"locality is asked for, but this cluster has it turned off"};
  }
  ExecutionOptions merged = options;
  if (merged.memory_budget == default_memory_budget) merged.memory_budget = options_.memory_budget;
  if (!merged.map_locality) merged.map_locality = options_.map_locality;
  if (!merged.split_locality) merged.split_locality = options_.split_locality;
  return {context_, *plan_, merged};
}

Dataset Dataset::transform(std::string_view verb, detail::TransformMaker make, std::string arguments,
                           const MapOptions& options) const {
  detail::check_batch_options({.batch_size = options.batch_size});
  const std::string name = detail::name_of(make);
  Plan plan = plan_->fusable();
  plan.chain.steps.push_back(
      {fmt::format("{}({})", verb, name), name, std::move(arguments), options.batch_size});
  return planned(std::move(plan));
}

Dataset Dataset::on_pool(detail::TransformMaker make, std::string arguments,
                         const PoolOptions& options) const {
  detail::check_batch_options({.batch_size = options.batch_size});
  require_within("actors", options.actors, 1, 10'000);
  const std::string name = detail::name_of(make);
  const detail::Step step{fmt::format("map_batches({})", name), name, std::move(arguments),
                          options.batch_size};
  Plan plan{.kind = Operator::Pool, .inputs = {*plan_}, .chain = {{step}}, .pool = options};
  detail::require_room_for_pool(plan, context_.nodes());
  return planned(std::move(plan));
}

Dataset Dataset::filter(const arrow::compute::Expression& condition) const {
  const auto bytes = must(arrow::compute::Serialize(condition), "filter");
  return planned(with_step<detail::rows_where>(*plan_, fmt::format("filter({})", condition.ToString()),
                                               bytes->ToString()));
}

Dataset Dataset::select(const std::vector<std::string>& columns) const {
  require_distinct("select", columns);
  if (plan_->kind != Operator::Read || !plan_->chain.steps.empty() || !plan_->read.columns.empty() ||
      !plan_->floor.empty()) {
    return planned(
        with_step<select_columns>(*plan_, fmt::format("select({})", fmt::join(columns, ", ")), columns));
  }
  Plan plan = *plan_;
  plan.read.columns = columns;
  return planned(std::move(plan));
}

Dataset Dataset::limit(std::uint64_t rows) const {
  return planned({.kind = Operator::Limit, .inputs = {*plan_}, .number = rows});
}

Dataset Dataset::union_with(const Dataset& other) const {
  ExecutionOptions options = options_;
  // Locality that either side has turned off stays off.
  if (!other.options_.map_locality.value_or(true)) options.map_locality = false;
  if (!other.options_.split_locality.value_or(true)) options.split_locality = false;
  if (const std::uint64_t budget = other.options_.memory_budget; budget != default_memory_budget) {
    options.memory_budget =
        options.memory_budget == default_memory_budget ? budget : std::min(options.memory_budget, budget);
  }
  return {context_, {.kind = Operator::Union, .inputs = {*plan_, *other.plan_}}, options};
}

Dataset Dataset::repartition(std::uint64_t blocks) const {
  require_within("the number of blocks", static_cast<std::int64_t>(blocks), 1, 1'000'000);
  return planned({.kind = Operator::Repartition, .inputs = {*plan_}, .number = blocks});
}

Dataset Dataset::shuffle(std::uint64_t seed) const {
  return planned({.kind = Operator::Shuffle, .inputs = {*plan_}, .number = seed});
}

Dataset Dataset::sort(const std::vector<SortKey>& keys) const {
  std::vector<std::string> columns(keys.size());
  std::ranges::transform(keys, columns.begin(), &SortKey::column);
  require_distinct("sort", columns);
  return planned({.kind = Operator::Sort, .inputs = {*plan_}, .keys = keys});
}

Dataset Dataset::group_by(const std::vector<std::string>& keys,
                          const std::vector<Aggregate>& aggregates) const {
  require_distinct("group_by", keys);
  std::vector<std::string> results = keys;
  for (const Aggregate& aggregate : aggregates) {
    results.push_back(detail::result_name(aggregate));
    if (aggregate.column.empty() && aggregate.statistic != Statistic::Count) {
      throw InvalidArgument{"the aggregate " + results.back() + " needs a column"};
    }
  }
  require_distinct("group_by", results);
  std::vector<SortKey> order(keys.size());
  std::ranges::transform(keys, order.begin(), [](const std::string& key) { return SortKey{key}; });
  return planned({.kind = Operator::Group,
                  .inputs = {with_step<detail::aggregate_partly>(*plan_, "aggregate", order, aggregates)},
                  .keys = order,
                  .aggregates = aggregates});
}

std::string Dataset::explain() const {
  std::string text;
  explain_into(*plan_, 0, text);
  const auto setting = [&](std::optional<bool> locality) {
    return locality.value_or(context_.locality()) ? "on" : "off";
  };
  return text + fmt::format("budget {} MiB, map locality {}, split locality {}\n",
                            options_.memory_budget >> 20U, setting(options_.map_locality),
                            setting(options_.split_locality));
}

Stats Dataset::stats() const { return board_->read(); }

}  // namespace troupe::datasets
