// Building plans. dataset_runs.cpp runs them.

#include <troupe/datasets/dataset.hpp>

#include "execution/exchange_tasks.hpp"
#include "execution/pool_room.hpp"
#include "execution/pushdown.hpp"
#include "expressions/evaluation.hpp"
#include "formats/inputs.hpp"
#include "operators/aggregate.hpp"
#include "operators/column_steps.hpp"
#include "rebatcher.hpp"

#include <arrow/compute/expression.h>
#include <arrow/table.h>
#include <arrow/util/byte_size.h>
#include <fmt/format.h>

#include <cmath>
#include <numeric>

namespace troupe::datasets {
namespace {

using detail::Operator;
using detail::Plan;
using detail::require_distinct;
using detail::StepColumns;

template <auto Function, class... Given>
Plan with_step(const Plan& input, std::string label, std::optional<StepColumns> columns,
               const Given&... arguments) {
  Plan plan = input.fusable();
  plan.chain.steps.push_back(
      detail::built_in_step<Function>(std::move(label), std::move(columns), arguments...));
  return plan;
}

std::optional<StepColumns> columns_of_step(const std::string& expression, std::vector<std::string> made) {
  std::optional<std::vector<std::string>> used = columns_of(expression);
  return used ? std::optional{StepColumns{std::move(*used), std::move(made)}} : std::nullopt;
}

/// Rows are drawn by their places, so an order that changed with the epoch would move rows between samples.
void keep_one_order(Plan& plan) {
  plan.ignores_epoch = true;
  std::ranges::for_each(plan.inputs, keep_one_order);
}

Plan drawn_from(Plan input, std::uint64_t seed, double from, double to) {
  keep_one_order(input);
  return {.kind = Operator::Sample, .inputs = {std::move(input)}, .number = seed, .share = {from, to}};
}

/// For a plan with two inputs. Locality that either has turned off stays off, and the smaller budget holds.
ExecutionOptions strictest_of(ExecutionOptions options, const ExecutionOptions& other) {
  if (!other.map_locality.value_or(true)) options.map_locality = false;
  if (!other.split_locality.value_or(true)) options.split_locality = false;
  if (const std::uint64_t budget = other.memory_budget; budget != default_memory_budget) {
    options.memory_budget =
        options.memory_budget == default_memory_budget ? budget : std::min(options.memory_budget, budget);
  }
  return options;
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
      shared_stats_{std::make_shared<detail::SharedStats>()} {
  detail::require_datasets_added(context_);
}

Dataset Dataset::planned(Plan plan) const { return {context_, std::move(plan), options_}; }

Dataset Dataset::read(const Context& context, const std::vector<std::string>& paths,
                      const ReadOptions& options) {
  if (!options.columns.empty()) require_distinct("read", options.columns);
  ReadOptions completed = options;
  std::vector<std::string> files = find_input(paths, completed);
  if (!completed.path_columns && completed.partitions.empty() &&
      path_values(files.front()) != path_values(files.back())) {
    context.warn("folders called NAME=VALUE give the rows no column, unless --path-columns is given");
  }
  return {context, {.kind = Operator::Read, .files = std::move(files), .read = completed}, {}};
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
    const detail::TaskOutput output{.blocks = {detail::OutgoingBlock{batch}}};
    plan.refs.push_back(detail::BlockRef::whole(context.put(output), batch->num_rows(),
                                                output.blocks[0].size(), pack_schema(batch->schema())));
  };
  arrow::TableBatchReader batches{table};
  batches.set_chunksize(
      table.num_rows() /
          (arrow::util::TotalBufferSize(table) / static_cast<std::int64_t>(default_block_bytes) + 1) +
      1);
  while (const Batch batch = must(batches.Next())) add(batch);
  if (plan.refs.empty()) add(empty_batch(table.schema()));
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

Dataset Dataset::transform(std::string_view verb, const troupe::detail::CodeKey& key, std::string arguments,
                           const MapOptions& options) const {
  detail::check_batch_options({.batch_size = options.batch_size});
  const std::string name = detail::transform_name(context_, key);
  Plan plan = plan_->fusable();
  plan.chain.steps.push_back(
      {fmt::format("{}({})", verb, name), name, std::move(arguments), options.batch_size});
  return planned(std::move(plan));
}

Dataset Dataset::on_pool(const troupe::detail::CodeKey& key, std::string arguments,
                         const PoolOptions& options) const {
  detail::check_batch_options({.batch_size = options.batch_size});
  require_within("actors", options.actors, 1, 10'000);
  const std::string name = detail::transform_name(context_, key);
  const detail::Step step{fmt::format("map_batches({})", name), name, std::move(arguments),
                          options.batch_size};
  Plan plan{.kind = Operator::Pool, .inputs = {*plan_}, .chain = {{step}}, .pool = options};
  detail::require_room_for_pool(plan, context_.nodes());
  return planned(std::move(plan));
}

Dataset Dataset::filter(const arrow::compute::Expression& condition) const {
  const std::string packed = pack_expression(condition);
  Plan plan = with_step<detail::rows_where>(*plan_, fmt::format("filter({})", condition.ToString()),
                                            columns_of_step(packed, {}), packed);
  plan.chain.steps.back().filter = packed;
  return planned(std::move(plan));
}

Dataset Dataset::with_column(const std::string& name, const arrow::compute::Expression& value) const {
  if (name.empty()) throw InvalidArgument{"with_column needs a name"};
  const std::string packed = pack_expression(value);
  return planned(with_step<detail::set_column>(*plan_, fmt::format("with_column({})", name),
                                               columns_of_step(packed, {name}), name, packed));
}

Dataset Dataset::rename(const std::map<std::string, std::string>& new_names) const {
  StepColumns columns;
  for (const auto& [name, new_name] : new_names) {
    if (new_name.empty()) throw InvalidArgument{fmt::format("rename has no new name for \"{}\"", name)};
    columns.used.push_back(name);
    columns.made.push_back(new_name);
  }
  require_distinct("rename", columns.made);
  return planned(with_step<detail::rename_columns>(
      *plan_, fmt::format("rename({})", fmt::join(columns.used, ", ")), columns, new_names));
}

Dataset Dataset::drop(const std::vector<std::string>& columns) const {
  require_distinct("drop", columns);
  return planned(with_step<detail::drop_columns>(*plan_, fmt::format("drop({})", fmt::join(columns, ", ")),
                                                 StepColumns{columns}, columns));
}

Dataset Dataset::select(const std::vector<std::string>& columns) const {
  require_distinct("select", columns);
  if (plan_->kind != Operator::Read || !plan_->chain.steps.empty() || !plan_->read.columns.empty() ||
      !plan_->min_schema.empty()) {
    return planned(with_step<select_columns>(*plan_, fmt::format("select({})", fmt::join(columns, ", ")),
                                             StepColumns{.used = columns, .drops_others = true}, columns));
  }
  Plan plan = *plan_;
  plan.read.columns = columns;
  return planned(std::move(plan));
}

Dataset Dataset::limit(std::uint64_t rows) const {
  return planned({.kind = Operator::Limit, .inputs = {*plan_}, .number = rows});
}

Dataset Dataset::union_with(const Dataset& other) const {
  return {context_,
          {.kind = Operator::Union, .inputs = {*plan_, *other.plan_}},
          strictest_of(options_, other.options_)};
}

Dataset Dataset::join(const Dataset& right, const JoinOptions& options) const {
  require_distinct("join", options.keys);
  if (!options.right_keys.empty() && options.right_keys.size() != options.keys.size()) {
    throw InvalidArgument{fmt::format("the join has {} keys, and {} right_keys; there must be as many",
                                      options.keys.size(), options.right_keys.size())};
  }
  return {context_,
          {.kind = Operator::Join, .inputs = {*plan_, *right.plan_}, .join = options},
          strictest_of(options_, right.options_)};
}

Dataset Dataset::distinct(const std::vector<std::string>& columns) const {
  if (!columns.empty()) require_distinct("distinct", columns);
  const std::vector<std::string> place{detail::row_number_column};
  const Plan firsts{.kind = Operator::Distinct, .inputs = {*plan_}, .keys = detail::ascending(columns)};
  const Plan in_order{.kind = Operator::Sort, .inputs = {firsts}, .keys = detail::ascending(place)};
  return planned(with_step<detail::drop_columns>(in_order, "", StepColumns{place}, place));
}

Dataset Dataset::sample(double fraction, std::uint64_t seed) const {
  if (std::isnan(fraction) || fraction < 0 || fraction > 1)
    throw InvalidArgument{fmt::format("the fraction of a sample is {}; it must be from 0 to 1", fraction)};
  return planned(drawn_from(*plan_, seed, 0, fraction));
}

std::vector<Dataset> Dataset::random_split(const std::vector<double>& weights, std::uint64_t seed) const {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (!std::isfinite(total) || total <= 0 || std::ranges::min(weights) < 0) {
    throw InvalidArgument{
        fmt::format("random_split has the weights [{}]; none may be negative, and one must be more than 0",
                    fmt::join(weights, ", "))};
  }
  std::vector<Dataset> parts;
  parts.reserve(weights.size());
  for (double before = 0; const double weight : weights) {
    parts.push_back(planned(drawn_from(*plan_, seed, before / total, (before + weight) / total)));
    before += weight;
  }
  return parts;
}

Dataset Dataset::repartition(std::uint64_t blocks) const {
  require_within("the number of blocks", static_cast<std::int64_t>(blocks), 1, 1'000'000);
  return planned({.kind = Operator::Repartition, .inputs = {*plan_}, .number = blocks});
}

Dataset Dataset::shuffle(std::uint64_t seed) const {
  return planned({.kind = Operator::Shuffle, .inputs = {*plan_}, .number = seed});
}

Dataset Dataset::sort(const std::vector<SortKey>& keys) const {
  require_distinct("sort", detail::columns_of_keys(keys));
  return planned({.kind = Operator::Sort, .inputs = {*plan_}, .keys = keys});
}

Dataset Dataset::group_by(const std::vector<std::string>& keys,
                          const std::vector<Aggregate>& aggregates) const {
  require_distinct("group_by", keys);
  std::vector<std::string> results = keys;
  StepColumns columns{.used = keys, .drops_others = true};
  for (const Aggregate& aggregate : aggregates) {
    if (!aggregate.column.empty()) columns.used.push_back(aggregate.column);
    results.push_back(detail::result_name(aggregate));
    if (aggregate.column.empty() && aggregate.statistic != Statistic::Count) {
      throw InvalidArgument{"the aggregate " + results.back() + " needs a column"};
    }
  }
  require_distinct("group_by", results);
  const std::vector<SortKey> order = detail::ascending(keys);
  return planned(
      {.kind = Operator::Group,
       .inputs = {with_step<detail::aggregate_partly>(*plan_, "aggregate", columns, order, aggregates)},
       .keys = order,
       .aggregates = aggregates});
}

std::string Dataset::explain() const {
  std::string text;
  explain_into(detail::pushed_down(*plan_), 0, text);
  const auto setting = [&](std::optional<bool> locality) {
    return locality.value_or(context_.locality()) ? "on" : "off";
  };
  return text + fmt::format("budget {} MiB, map locality {}, split locality {}\n",
                            options_.memory_budget >> 20U, setting(options_.map_locality),
                            setting(options_.split_locality));
}

Stats Dataset::stats() const { return shared_stats_->read(); }

}  // namespace troupe::datasets
