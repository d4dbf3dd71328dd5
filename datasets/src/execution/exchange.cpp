// Repartition, shuffle, sort, group_by and distinct. Their blocks wait in the stores, or on disk.

#include "execution/scatter.hpp"
#include "execution/stages.hpp"
#include "execution/task_window.hpp"

namespace troupe::datasets::detail {
namespace {

Partitions equal_partitions(const std::vector<BlockRef>& refs, std::uint64_t count) {
  std::uint64_t rows = 0;
  for (const BlockRef& ref : refs) rows += ref.rows();
  Partitions partitions(count);
  auto ref = refs.begin();
  std::int64_t used = 0;
  for (std::uint64_t i = 0; i < count; ++i) {
    for (auto wanted = static_cast<std::int64_t>(rows / count + (i < rows % count ? 1 : 0)); wanted > 0;) {
      for (; used == ref->rows(); used = 0) ++ref;
      const std::int64_t taken = std::min(wanted, ref->rows() - used);
      partitions[i].push_back(ref->slice(used, taken));
      used += taken;
      wanted -= taken;
    }
    if (partitions[i].empty()) partitions[i].push_back(refs[0].slice(0, 0));
  }
  return partitions;
}

Partitions partitions_of(Execution& execution, Plan& plan, Exchange& exchange) {
  std::vector<BlockRef> input = execution.collect(plan.inputs[0]);
  if (plan.kind == Operator::Repartition) return equal_partitions(input, plan.number);
  const std::uint64_t group_bytes = partition_bytes_for(total_bytes(input));
  exchange.in_one_block = plan.kind == Operator::Sort && plan.number > 0;
  exchange.partitions =
      total_bytes(input) / std::max(group_bytes, exchange.in_one_block ? plan.number : 0) + 1;
  return scatter(execution, plan, exchange, std::move(input), group_bytes);
}

}  // namespace

std::unique_ptr<Stage> open_exchange(Execution& execution, Plan& plan) {
  constexpr std::uint64_t epoch_stride = 0x9E37'79B9'7F4A'7C15;
  Exchange exchange{.kind = plan.kind,
                    .seed = plan.number + (plan.ignores_epoch ? 0 : execution.epoch() * epoch_stride),
                    .keys = plan.keys,
                    .aggregates = plan.aggregates};
  Partitions partitions = partitions_of(execution, plan, exchange);
  const TaskWindow::Sizes sizes{.most_tasks = 2 * execution.cpus(),
                                .working_bytes = 2 * total_bytes(partitions[0])};
  return std::make_unique<TaskWindow>(
      execution, execution.fresh_stats(plan), sizes,
      [&execution, exchange, partitions = std::move(partitions),
       chain = plan.chain](int stream_window) mutable -> std::optional<RunningTask> {
        if (chain.task >= partitions.size()) return std::nullopt;
        CallOptions options = execution.call_options(false);
        options.stream_window = stream_window;
        std::vector<BlockRef> refs = std::move(partitions[chain.task]);
        RunningTask task{execution.context().call<gather_task>(options, chain, exchange, refs),
                         std::move(refs)};
        ++chain.task;
        return task;
      });
}

}  // namespace troupe::datasets::detail
