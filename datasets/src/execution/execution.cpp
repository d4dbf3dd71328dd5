#include "execution/execution.hpp"

#include <troupe/runtime/spill.hpp>

#include "execution/pushdown.hpp"
#include "execution/stages.hpp"
#include "execution/tasks.hpp"
#include "types.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets::detail {
namespace {

constexpr int most_restarts = 8;

/// How many stages hold blocks at the same time. An exchange's input has finished before it gives any.
std::uint64_t concurrent_stages(const Plan& plan) {
  std::uint64_t upstream = 0;
  for (const Plan& input : plan.inputs) upstream = std::max(upstream, concurrent_stages(input));
  const bool streams = plan.is_one_to_one() || plan.kind == Operator::Sample;
  return streams ? upstream + 1 : std::max<std::uint64_t>(upstream, 1);
}

void add_paths(const Plan& plan, std::vector<std::string>& paths) {
  paths.insert(paths.end(), plan.files.begin(), plan.files.end());
  if (plan.chain.sink) paths.push_back(plan.chain.sink->folder);
  for (const Plan& input : plan.inputs) add_paths(input, paths);
}

bool is_past_budget(std::uint64_t kept_bytes, const ExecutionOptions& options) {
  return options.memory_budget != default_memory_budget && kept_bytes > options.memory_budget / 2;
}

}  // namespace

std::uint64_t bytes_to_move(const BlockRef& ref, NodeId node) {
  return ref.home.value_or(node) == node ? 0 : ref.stored_bytes;
}

Execution::Execution(Context context, Plan plan, const ExecutionOptions& options,
                     std::shared_ptr<SharedStats> shared_stats, std::uint64_t epoch)
    : context_{std::move(context)},
      plan_{pushed_down(std::move(plan))},
      options_{options},
      shared_stats_{std::move(shared_stats)},
      epoch_{epoch},
      stage_budget_{options.memory_budget / concurrent_stages(plan_)} {
  load_kernels();
  for (const NodeInfo& node : context_.nodes()) {
    if (!node.alive || node.capacity.cpus < 1) continue;
    nodes_.push_back(node.id);
    cpus_ += static_cast<std::size_t>(node.capacity.cpus);
  }
  std::vector<std::string> paths;
  add_paths(plan_, paths);
  require_visible(context_, paths);
  if (options.progress) progress_.emplace();
}

void Execution::warn(const std::string& warning) {
  if (warnings_.insert(warning).second) context_.warn(warning);
}

Schema Execution::widen_blocks(const Schema& schema, const Schema& next) {
  Schema wider = widen(schema, next);
  if (!schema || same_columns(schema, next)) return wider;
  for (const Field& field : next->fields()) {
    const Type before = type_in(schema, field->name());
    const Type after = type_in(wider, field->name());
    if (!falls_to_text(before, after) && !falls_to_text(field->type(), after)) continue;
    warn(
        fmt::format("the column {} becomes text, because it is {} in some rows and {} in others; give it one "
                    "type, as --type does",
                    to_json(field->name()), before->ToString(), field->type()->ToString()));
  }
  return wider;
}

TypeHistory& Execution::history_of(const Plan& read) {
  const auto warn_unless_settled = [this, &read](const std::string& warning) {
    if (!read.settled) warn(warning);
  };
  return histories_.try_emplace(&read, warn_unless_settled).first->second;
}

CallOptions Execution::call_options(bool follows_input) const {
  const bool local = follows_input && options_.map_locality.value_or(context_.locality());
  return {.spread = !local && nodes_.size() > 1, .locality = local};
}

std::unique_ptr<Stage> Execution::open(Plan& plan) { return open_stage(*this, plan); }

void Execution::restart() {
  root_.reset();
  made_rows_ = 0;
}

void Execution::rewind() {
  restart();
  delivered_rows_ = 0;
}

std::optional<Segment> Execution::next() {
  while (true) {
    std::optional<BlockRef> ref;
    try {
      if (!root_) root_ = open(plan_);
      ref = root_->next();
    } catch (const ObjectLost&) {  // What an actor made has no lineage.
      if (++restarts_ > most_restarts) throw;
      restart();
      continue;
    }
    post_stats();
    if (!ref) return std::nullopt;
    const Segment segment{made_rows_, *ref};
    made_rows_ = segment.end_row();
    if (segment.first_row < delivered_rows_ && made_rows_ <= delivered_rows_) continue;
    const auto seen =
        static_cast<std::int64_t>(std::exchange(delivered_rows_, made_rows_) - segment.first_row);
    return segment.slice(seen, ref->rows() - seen);
  }
}

std::vector<BlockRef> Execution::rebuild(const Segment& lost) {
  const std::uint64_t delivered = std::exchange(delivered_rows_, lost.first_row);
  restart();
  std::vector<BlockRef> refs;
  while (delivered_rows_ < lost.end_row()) {
    const std::optional<Segment> again = next();
    if (!again) throw ObjectLost{"a block was lost, and running the dataset again gave fewer rows"};
    refs.push_back(again->ref.slice(
        0, static_cast<std::int64_t>(std::min(again->end_row(), lost.end_row()) - again->first_row)));
  }
  delivered_rows_ = delivered;
  if (made_rows_ > delivered) restart();
  return refs;
}

std::vector<BlockRef> Execution::collect(Plan& plan) {
  std::vector<BlockRef> refs;
  const std::uint64_t outer_widenings = widenings_;
  for (std::uint64_t before = UINT64_MAX; before != widenings_;) {
    before = widenings_;
    refs.clear();
    try {
      const std::unique_ptr<Stage> stage = open(plan);
      while (std::optional<BlockRef> ref = stage->next()) keep(refs.emplace_back(std::move(*ref)));
    } catch (const ObjectLost&) {
      if (++restarts_ > most_restarts) throw;
      before = UINT64_MAX;
    }
  }
  widenings_ = outer_widenings;  // No narrow block has been handed on.
  Schema schema;
  for (std::size_t i = 0; i < refs.size(); ++i) {
    if (i == 0 || refs[i].schema != refs[i - 1].schema)
      schema = widen_blocks(schema, unpack_schema(refs[i].schema));
  }
  const std::string packed = pack_schema(schema);
  for (BlockRef& ref : refs) {
    if (ref.schema != packed) ref.schema = ref.range.widened = packed;
  }
  post_stats();
  return refs;
}

void Execution::keep(BlockRef& ref) {
  kept_bytes_ += ref.stored_bytes;
  ref.on_disk = is_past_budget(kept_bytes_, options_);
  if (ref.on_disk) spill(ref.output);
}

bool Execution::has_room_on_one_node(std::uint64_t bytes) const {
  if (nodes_.size() != 1 || is_past_budget(kept_bytes_ + bytes, options_)) return false;
  try {
    const StoreStats store = context_.store_stats(nodes_[0]);
    return store.memory_bytes + bytes <= store.capacity_bytes;
  } catch (const NotFound&) {  // The node has died since, and the tasks will wait for another.
    return false;
  }
}

void Execution::deliver(Segment& segment, NodeId node) {
  const BlockRef& ref = segment.ref;
  segment.remote = bytes_to_move(ref, node) > 0;
  consumers_.rows += ref.rows();
  consumers_.bytes += ref.bytes;
  consumers_.moved_bytes += bytes_to_move(ref, node);
  ++consumers_.blocks[node];
}

StageStats& Execution::fresh_stats(const Plan& plan, std::string_view phase) {
  const std::pair key{&plan, std::string{phase}};
  const auto known = std::ranges::find(stats_, key, [](const auto& entry) { return entry.first; });
  StageStats& stats = (known == stats_.end() ? stats_.emplace_back(key, StageStats{}) : *known).second;
  stats = {.name = phase.empty() ? plan.name() : key.second};
  return stats;
}

void Execution::post_stats() {
  Stats stats{.seconds = std::chrono::duration<double>{Clock::now() - started_}.count()};
  for (const auto& [key, stage] : stats_) stats.stages.push_back(stage);
  if (progress_) progress_->update(stats);
  if (!consumers_.blocks.empty()) stats.stages.push_back(consumers_);
  shared_stats_->post(std::move(stats));
}

}  // namespace troupe::datasets::detail
