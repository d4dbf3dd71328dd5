#include "execution/task_window.hpp"

#include <algorithm>

namespace troupe::datasets::detail {

TaskQuota quota_for(std::uint64_t budget, std::uint64_t block_bytes, std::uint64_t working_bytes,
                    std::size_t most_tasks) {
  constexpr std::uint64_t most_blocks_ahead = 4096;
  block_bytes = std::max<std::uint64_t>(block_bytes, 1);
  // A task that waits at its window holds a further block, and the batch that it came from.
  const std::uint64_t held = working_bytes + 2 * block_bytes;
  const std::uint64_t tasks =
      std::clamp<std::uint64_t>(budget / (held + block_bytes), 1, std::max<std::size_t>(most_tasks, 1));
  const std::uint64_t room = budget / tasks - std::min(held, budget / tasks);
  return {tasks, 2 * static_cast<int>(std::clamp<std::uint64_t>(room / block_bytes, 1, most_blocks_ahead))};
}

void TaskWindow::fill() {
  const TaskQuota allowed =
      quota_for(execution_.stage_budget(), sizes_.block_bytes, sizes_.working_bytes, sizes_.most_tasks);
  while (!all_launched_ && tasks_.size() < allowed.tasks) {
    std::optional<RunningTask> task = launch_(allowed.stream_window);
    all_launched_ = !task;
    if (task) tasks_.push_back(std::move(*task));
  }
}

std::optional<BlockRef> TaskWindow::next() {
  for (fill(); !tasks_.empty(); fill()) {
    RunningTask& task = tasks_.front();
    const std::optional<TaskOutput> output = task.stream.next();
    if (!output) {
      tasks_.pop_front();
    } else if (auto again = task.review ? task.review(output->metadata) : std::nullopt) {
      task.stream = std::move(*again);
      for (std::size_t item = 0; item < 2 * task.taken; ++item) task.stream.next_future();
    } else {
      return accept(task, output->metadata);
    }
  }
  return std::nullopt;
}

BlockRef TaskWindow::accept(RunningTask& task, const BlockMetadata& metadata) {
  BlockRef ref =
      BlockRef::whole(task.stream.next_future().value(), metadata.rows, metadata.bytes, metadata.schema);
  ref.number = metadata.number;
  ref.files = metadata.files;
  ++task.taken;
  sizes_.block_bytes =
      std::max(sizes_.block_bytes, metadata.bytes / std::max<std::size_t>(metadata.sizes.size(), 1));
  for (const BlockRef& input : std::exchange(task.inputs, {}))
    stats_.moved_bytes += bytes_to_move(input, metadata.node);
  for (const std::string& warning : metadata.warnings) execution_.warn(warning);
  stats_.seconds += metadata.seconds;
  stats_.rows += metadata.rows;
  stats_.bytes += metadata.bytes;
  stats_.skipped_rows += metadata.skipped_rows;
  ++stats_.blocks[metadata.node];
  execution_.post_stats();
  return ref;
}

}  // namespace troupe::datasets::detail
