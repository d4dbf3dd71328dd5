#pragma once

#include <troupe/datasets/stats.hpp>
#include <troupe/runtime/context.hpp>

#include "execution/plan.hpp"
#include "execution/progress_line.hpp"

#include <chrono>
#include <deque>
#include <mutex>
#include <set>

namespace troupe::datasets::detail {

/// Where a run posts its figures, for any thread to read.
class SharedStats {
 public:
  void post(Stats stats) {
    const std::lock_guard lock{mutex_};
    stats_ = std::move(stats);
  }
  [[nodiscard]] Stats read() {
    const std::lock_guard lock{mutex_};
    return stats_;
  }

 private:
  std::mutex mutex_;
  Stats stats_;
};

/// A running operator. It starts work only when asked for a block, which is all the backpressure there is.
class Stage {
 public:
  virtual ~Stage() = default;
  /// Waits for the next block in order. There is at least one, which may have no rows.
  virtual std::optional<BlockRef> next() = 0;
};

/// A block, and where its rows come in the dataset's order.
struct Segment {
  std::uint64_t first_row = 0;
  BlockRef ref;
  bool remote = false;      ///< From its consumer.
  bool joins_next = false;  ///< Without a batch size, it is one batch with the segment after it.

  [[nodiscard]] std::uint64_t end_row() const { return first_row + ref.rows(); }
  [[nodiscard]] Segment slice(std::int64_t offset, std::int64_t count) const {
    return {first_row + offset, ref.slice(offset, count)};
  }

  MSGPACK_DEFINE(first_row, ref, remote, joins_next)
};

/// One run of a plan, driven by its caller's thread.
class Execution {
 public:
  /// Throws NotFound, naming the node, if one cannot see the plan's files.
  Execution(Context context, Plan plan, const ExecutionOptions& options,
            std::shared_ptr<SharedStats> shared_stats, std::uint64_t epoch = 0);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution() = default;

  std::optional<Segment> next();
  /// Makes a segment again, when lineage cannot: the plan runs from its start up to those rows.
  std::vector<BlockRef> rebuild(const Segment& lost);
  /// Starts from the first row again, with the types found so far.
  void rewind();
  /// All of a plan's blocks in one schema. It reads again for as long as columns widen.
  std::vector<BlockRef> collect(Plan& plan);
  /// Leaves half of the budget to the consumers, and to what waits for them. Comes before the first `next`.
  void share_budget() { stage_budget_ /= 2; }
  /// Notes that a consumer on `node` gets a segment.
  void deliver(Segment& segment, NodeId node);

  // For stages.
  [[nodiscard]] std::unique_ptr<Stage> open(Plan& plan);
  /// The figures of one phase of a stage, set to zero. They live as long as this does.
  StageStats& fresh_stats(const Plan& plan, std::string_view phase = {});
  /// Notes that a block is to wait for all the others, and sends it to disk if it is past the budget.
  void keep(BlockRef& ref);
  /// Whether there is one node, and this many more bytes can be kept without any going to disk.
  [[nodiscard]] bool has_room_on_one_node(std::uint64_t bytes) const;
  void note_widening() { ++widenings_; }
  /// The schema of some blocks, widened by that of one more. Warns if a column becomes text.
  [[nodiscard]] Schema widen_blocks(const Schema& schema, const Schema& next);
  [[nodiscard]] TypeHistory& history_of(const Plan& read);
  void post_stats();
  /// Passes a warning on, unless this run has given it already.
  void warn(const std::string& warning);
  /// Whether a task goes to its input, or else to each node in turn.
  [[nodiscard]] CallOptions call_options(bool follows_input) const;

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] Plan& plan() { return plan_; }
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  [[nodiscard]] std::uint64_t widenings() const { return widenings_; }
  [[nodiscard]] std::uint64_t stage_budget() const { return stage_budget_; }
  [[nodiscard]] std::size_t cpus() const { return cpus_; }
  [[nodiscard]] std::size_t node_count() const { return nodes_.size(); }

 private:
  using Clock = std::chrono::steady_clock;

  void restart();

  Context context_;
  Plan plan_;
  ExecutionOptions options_;
  std::shared_ptr<SharedStats> shared_stats_;
  std::uint64_t epoch_;
  std::vector<NodeId> nodes_;
  std::size_t cpus_ = 0;
  std::uint64_t stage_budget_;
  std::uint64_t kept_bytes_ = 0;
  std::deque<std::pair<std::pair<const Plan*, std::string>, StageStats>> stats_;
  StageStats consumers_{.name = "consume"};
  Clock::time_point started_ = Clock::now();
  std::optional<ProgressLine> progress_;
  std::set<std::string> warnings_;
  std::map<const Plan*, TypeHistory> histories_;
  std::unique_ptr<Stage> root_;
  std::uint64_t made_rows_ = 0;       ///< By `root_`.
  std::uint64_t delivered_rows_ = 0;  ///< By `next`, which is more after a restart.
  std::uint64_t widenings_ = 0;       ///< Of a column that had been handed on already.
  int restarts_ = 0;
};

/// The bytes that must cross between nodes for a task on `node` to read a block.
[[nodiscard]] std::uint64_t bytes_to_move(const BlockRef& ref, NodeId node);

}  // namespace troupe::datasets::detail
