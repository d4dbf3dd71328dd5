// A join sends a small side whole to each task. Otherwise it deals both sides into partitions by their keys.

#include "execution/scatter.hpp"
#include "execution/stages.hpp"
#include "execution/task_window.hpp"
#include "types.hpp"

#include <fmt/core.h>

namespace troupe::datasets::detail {
namespace {

constexpr std::uint64_t most_broadcast_bytes = std::uint64_t{32} << 20U;

using NextJob = std::function<std::optional<JoinJob>()>;

Schema checked_key_types(Execution& execution, const JoinOptions& options, const BlockRef& left,
                         const BlockRef& right) {
  const Schema left_schema = unpack_schema(left.schema);
  const Schema right_schema = unpack_schema(right.schema);
  Schema common = common_key_types(options, left_schema, right_schema);
  for (std::size_t key = 0; key < options.keys.size(); ++key) {
    const Type one = type_in(left_schema, options.keys[key]);
    const Type other = type_in(right_schema, keys_of_side(options, Side::Right)[key]);
    const Type both = common->field(static_cast<int>(key))->type();
    if (!falls_to_text(one, both) && !falls_to_text(other, both)) continue;
    execution.warn(fmt::format(
        "the join's key \"{0}\" is {1} on the left and {2} on the right, so it is compared as text; --type "
        "{0}=TYPE on both sides settles it",
        options.keys[key], one->ToString(), other->ToString()));
  }
  return common;
}

/// Each task builds a hash table of the small side, so it gets enough of the other to make that worthwhile.
NextJob broadcast_jobs(Execution& execution, const Plan& plan, Side large_side,
                       std::function<std::optional<BlockRef>()> next_large, std::vector<BlockRef> small) {
  const std::uint64_t job_bytes = std::min(2 * total_bytes(small), most_broadcast_bytes);
  return [&execution, &plan, large_side, next_large = std::move(next_large), small = std::move(small),
          job_bytes] {
    std::optional job = JoinJob{large_side, {}, small, most_broadcast_bytes};
    for (std::uint64_t bytes = 0; bytes <= job_bytes; bytes += job->probe.back().bytes) {
      std::optional<BlockRef> ref = next_large();
      if (!ref) break;
      job->probe.push_back(std::move(*ref));
    }
    if (job->probe.empty()) return std::optional<JoinJob>{};
    const bool is_left = large_side == Side::Left;
    checked_key_types(execution, plan.join, is_left ? job->probe.back() : small[0],
                      is_left ? small[0] : job->probe.back());
    return job;
  };
}

template <class Item>
std::function<std::optional<Item>()> one_by_one(std::vector<Item> items) {
  return [items = std::move(items), next = std::size_t{0}]() mutable {
    return next < items.size() ? std::optional{std::move(items[next++])} : std::nullopt;
  };
}

/// A partition that a hot key has made large gets several tasks, and each reads the other side in runs.
NextJob partition_jobs(Execution& execution, const Plan& plan, std::vector<BlockRef> left,
                       std::vector<BlockRef> right) {
  const std::uint64_t bytes = total_bytes(left) + total_bytes(right);
  const std::uint64_t partition_bytes = partition_bytes_for(bytes);
  Exchange exchange{.kind = Operator::Join,
                    .partitions = bytes / partition_bytes + 1,
                    .key_types = pack_schema(checked_key_types(execution, plan.join, left[0], right[0]))};
  exchange.keys = ascending(keys_of_side(plan.join, Side::Left));
  const Partitions lefts =
      scatter(execution, plan, exchange, std::move(left), partition_bytes, "scatter left");
  exchange.keys = ascending(keys_of_side(plan.join, Side::Right));
  const Partitions rights =
      scatter(execution, plan, exchange, std::move(right), partition_bytes, "scatter right");
  const std::uint64_t run_bytes = partition_bytes * 3 / 2;
  std::vector<JoinJob> jobs;
  for (std::size_t i = 0; i < lefts.size(); ++i) {
    for (InputGroup& group : group_inputs(lefts[i], run_bytes))
      jobs.push_back({Side::Left, std::move(group.refs), rights[i], run_bytes});
    if (plan.join.kind != JoinKind::Full) continue;
    for (InputGroup& group : group_inputs(rights[i], run_bytes))
      jobs.push_back({Side::Right, std::move(group.refs), lefts[i], run_bytes});
  }
  return one_by_one(std::move(jobs));
}

/// With how much a task of them holds.
std::pair<NextJob, std::uint64_t> jobs_of(Execution& execution, Plan& plan) {
  std::vector<BlockRef> right = execution.collect(plan.inputs[1]);
  const std::uint64_t right_bytes = total_bytes(right);
  if (right_bytes <= most_broadcast_bytes && plan.join.kind != JoinKind::Full) {
    const std::shared_ptr<Stage> left = execution.open(plan.inputs[0]);
    return {broadcast_jobs(
                execution, plan, Side::Left, [left] { return left->next(); }, std::move(right)),
            4 * right_bytes + default_block_bytes};
  }
  std::vector<BlockRef> left = execution.collect(plan.inputs[0]);
  const std::uint64_t left_bytes = total_bytes(left);
  if (left_bytes <= most_broadcast_bytes && plan.join.kind == JoinKind::Inner) {
    return {broadcast_jobs(execution, plan, Side::Right, one_by_one(std::move(right)), std::move(left)),
            4 * left_bytes + default_block_bytes};
  }
  return {partition_jobs(execution, plan, std::move(left), std::move(right)),
          3 * partition_bytes_for(left_bytes + right_bytes)};
}

}  // namespace

std::unique_ptr<Stage> open_join(Execution& execution, Plan& plan) {
  auto [next_job, working_bytes] = jobs_of(execution, plan);
  for (std::uint64_t skipped = 0; skipped < plan.chain.task; ++skipped) next_job();
  const TaskWindow::Sizes sizes{.most_tasks = 2 * execution.cpus(), .working_bytes = working_bytes};
  return std::make_unique<TaskWindow>(
      execution, execution.fresh_stats(plan), sizes,
      [&execution, &plan, next_job = std::move(next_job),
       chain = plan.chain](int stream_window) mutable -> std::optional<RunningTask> {
        const std::optional<JoinJob> job = next_job();
        if (!job) return std::nullopt;
        CallOptions options = execution.call_options(false);
        options.stream_window = stream_window;
        RunningTask task{execution.context().call<join_task>(options, chain, plan.join, *job), job->probe};
        task.inputs.insert(task.inputs.end(), job->build.begin(), job->build.end());
        ++chain.task;
        return task;
      });
}

}  // namespace troupe::datasets::detail
