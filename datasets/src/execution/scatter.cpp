#include "execution/scatter.hpp"

#include "execution/task_window.hpp"
#include "types.hpp"

#include <cmath>

namespace troupe::datasets::detail {
namespace {

struct GroupTasks {
  Execution& execution;
  const Plan& plan;
  const Exchange& exchange;
  std::vector<InputGroup> groups;
  std::uint64_t group_bytes;

  /// All the blocks that the tasks yield, in order.
  std::vector<BlockRef> run(
      std::string_view phase,
      const std::function<Stream<TaskOutput>(const CallOptions&, const InputGroup&)>& start) {
    auto group = groups.begin();
    std::vector<BlockSize> sizes;
    const auto note_sizes = [&](const BlockMetadata& metadata) {
      sizes = metadata.sizes;
      return std::optional<Stream<TaskOutput>>{};
    };
    TaskWindow tasks{execution,
                     execution.fresh_stats(plan, phase),
                     {execution.cpus() + 1, group_bytes / exchange.partitions, 3 * group_bytes},
                     [&](int /*stream_window*/) -> std::optional<RunningTask> {
                       if (group == groups.end()) return std::nullopt;
                       CallOptions options = execution.call_options(false);
                       options.stream_window = static_cast<int>(2 * exchange.partitions);
                       const InputGroup& input = *group++;
                       return RunningTask{start(options, input), input.refs, note_sizes};
                     }};
    std::vector<BlockRef> refs;
    while (std::optional<BlockRef> ref = tasks.next()) {
      execution.keep(*ref);
      if (sizes.empty()) refs.push_back(*ref);
      for (std::size_t block = 0; block < sizes.size(); ++block) {
        ref->range = {.rows = sizes[block].rows, .block = block};
        ref->bytes = sizes[block].bytes;
        refs.push_back(*ref);
      }
    }
    return refs;
  }

  Block find_bounds() {
    constexpr std::uint64_t samples_per_group = 128;
    const std::vector<BlockRef> samples = run("sample", [&](const CallOptions& options,
                                                            const InputGroup& group) {
      return execution.context().call<sample_task>(options, exchange, group, group_bytes / samples_per_group);
    });
    return Block{*choose_bounds(exchange, load_all(samples))};
  }
};

}  // namespace

std::uint64_t total_bytes(const std::vector<BlockRef>& refs) {
  std::uint64_t bytes = 0;
  for (const BlockRef& ref : refs) bytes += ref.bytes;
  return bytes;
}

std::uint64_t partition_bytes_for(std::uint64_t bytes) {
  constexpr double block_bytes = 256 << 10;
  return static_cast<std::uint64_t>(std::sqrt(static_cast<double>(bytes) * block_bytes)) + (1U << 20U);
}

std::vector<InputGroup> group_inputs(std::vector<BlockRef> refs, std::uint64_t group_bytes) {
  std::vector<InputGroup> groups(1);
  std::uint64_t bytes = 0;
  std::int64_t rows = 0;
  for (BlockRef& ref : refs) {
    if (bytes >= group_bytes) {
      groups.push_back({.first_row = rows});
      bytes = 0;
    }
    bytes += ref.bytes;
    rows += ref.rows();
    groups.back().refs.push_back(std::move(ref));
  }
  return groups;
}

Partitions scatter(Execution& execution, const Plan& plan, Exchange exchange, std::vector<BlockRef> input,
                   std::uint64_t group_bytes, std::string_view phase) {
  if (exchange.partitions == 1) return {std::move(input)};
  std::uint64_t bytes = total_bytes(input);
  if (exchange.kind == Operator::Distinct) {  // It adds each row's number.
    for (const BlockRef& ref : input) bytes += ref.rows() * sizeof(std::int64_t);
  }
  exchange.stores_together = execution.has_room_on_one_node(bytes);
  GroupTasks tasks{execution, plan, exchange, group_inputs(std::move(input), group_bytes), group_bytes};
  const bool by_range = exchange.kind == Operator::Sort || exchange.kind == Operator::Group;
  const std::optional<Block> bounds = by_range ? std::optional{tasks.find_bounds()} : std::nullopt;
  std::vector<BlockRef> refs = tasks.run(phase, [&](const CallOptions& options, const InputGroup& group) {
    return execution.context().call<scatter_task>(options, exchange, group, bounds);
  });
  Partitions partitions(exchange.partitions);
  for (std::size_t i = 0; i < refs.size(); ++i)
    partitions[i % partitions.size()].push_back(std::move(refs[i]));
  return partitions;
}

}  // namespace troupe::datasets::detail
