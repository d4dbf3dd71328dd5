#include "execution/task_window.hpp"

#include <algorithm>

namespace troupe::datasets::detail {

Allowance allowance_for(std::uint64_t budget, std::uint64_t block_bytes, std::uint64_t working_bytes,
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
  const Allowance allowed =
      allowance_for(execution_.stage_budget(), sizes_.block_bytes, sizes_.working_bytes, sizes_.most_tasks);
  while (!all_launched_ && tasks_.size() < allowed.tasks) {
    std::optional<Launched> task = launch_(allowed.stream_window);
    all_launched_ = !task;
    if (task) tasks_.push_back(std::move(*task));
  }
}

std::optional<Piece> TaskWindow::next() {
  for (fill(); !tasks_.empty(); fill()) {
    Launched& task = tasks_.front();
    const std::optional<Parcel> parcel = task.stream.next();
    if (!parcel) {
      tasks_.pop_front();
    } else if (auto again = task.review ? task.review(parcel->report) : std::nullopt) {
      task.stream = std::move(*again);
      for (std::size_t item = 0; item < 2 * task.taken; ++item) task.stream.next_future();
    } else {
      return accept(task, parcel->report);
    }
  }
  return std::nullopt;
}

Piece TaskWindow::accept(Launched& task, const Report& report) {
  Piece piece = Piece::whole(task.stream.next_future().value(), report.rows, report.bytes, report.schema);
  piece.number = report.number;
  piece.files = report.files;
  ++task.taken;
  sizes_.block_bytes = std::max(sizes_.block_bytes, report.bytes);
  for (const Piece& input : std::exchange(task.inputs, {}))
    stats_.moved_bytes += bytes_to_move(input, report.node);
  for (const std::string& warning : report.warnings) execution_.warn(warning);
  stats_.seconds += report.seconds;
  stats_.rows += report.rows;
  stats_.bytes += report.bytes;
  stats_.skipped_rows += report.skipped_rows;
  ++stats_.blocks[report.node];
  execution_.post_stats();
  return piece;
}

}  // namespace troupe::datasets::detail
