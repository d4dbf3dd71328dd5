#pragma once

#include "execution/execution.hpp"

#include <deque>
#include <functional>

namespace troupe::datasets::detail {

/// A task that has been started.
struct RunningTask {
  Stream<TaskOutput> stream;
  std::vector<BlockRef> inputs;
  /// Shown each block's metadata. It may give a stream to take this one's place, whose earlier blocks are
  /// passed over.
  std::function<std::optional<Stream<TaskOutput>>(const BlockMetadata&)> review;
  std::size_t taken = 0;
};

/// How much a stage may have under way.
struct TaskQuota {
  std::size_t tasks = 1;
  int stream_window = 2;
};

/// BUDGET-1 (bounded): a stage's tasks may together be as many blocks ahead as fit its budget, and a budget
/// that fits none still admits one. `working_bytes` is what a task holds apart from its output.
[[nodiscard]] TaskQuota quota_for(std::uint64_t budget, std::uint64_t block_bytes,
                                  std::uint64_t working_bytes, std::size_t most_tasks);

/// Keeps as many tasks going as the budget allows, and gives their blocks in order.
class TaskWindow final : public Stage {
 public:
  /// Starts the next task, with this stream window, if there is one.
  using Launch = std::function<std::optional<RunningTask>(int stream_window)>;

  struct Sizes {
    std::size_t most_tasks = 1;
    std::uint64_t block_bytes = ReadOptions{}.block_bytes;  ///< A guess, until a block has been seen.
    std::uint64_t working_bytes = 0;
  };

  TaskWindow(Execution& execution, StageStats& stats, const Sizes& sizes, Launch launch)
      : execution_{execution}, stats_{stats}, sizes_{sizes}, launch_{std::move(launch)} {}

  std::optional<BlockRef> next() override;

 private:
  void fill();
  BlockRef accept(RunningTask& task, const BlockMetadata& metadata);

  Execution& execution_;
  StageStats& stats_;
  Sizes sizes_;
  Launch launch_;
  std::deque<RunningTask> tasks_;
  bool all_launched_ = false;
};

}  // namespace troupe::datasets::detail
