#pragma once

#include <troupe/runtime/error.hpp>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "peer_watch.hpp"

namespace troupe::gpu {

/// What the groups of one device share. Callable from any thread; no call uses CUDA or NCCL.
///
/// NCCL-4 (groups fail together): their operations are on one stream, so the abort of one gives the others
///   wrong data. A rank outside a group can also hold up a rank inside it. So a death, progress or a failure
///   in any group counts for all.
class DeviceGroups {
 public:
  using Clock = std::chrono::steady_clock;

  /// While this lives, the deaths of a group's ranks count. Only the DeviceGroups may ask `peers` for them.
  class Watching {
   public:
    Watching(DeviceGroups& groups, PeerWatch& peers);
    Watching(const Watching&) = delete;
    Watching& operator=(const Watching&) = delete;
    ~Watching();

   private:
    DeviceGroups& groups_;
    PeerWatch& peers_;
  };

  /// Ranks have their numbers in the earliest group that has lost one. Does not block.
  [[nodiscard]] std::optional<PeerWatch::Death> first_death();

  /// Blocks until there is a first death, for at most `limit`, unless no rank can be watched.
  [[nodiscard]] std::optional<PeerWatch::Death> await_death(std::chrono::milliseconds limit);

  void note_queued() { ++unfinished_; }
  void note_finished(std::size_t operations);
  [[nodiscard]] bool has_unfinished_operations() const { return unfinished_ != 0; }
  [[nodiscard]] Clock::time_point last_progress() const { return last_progress_; }

  /// Returns the first failure, which later ones most likely follow from.
  [[nodiscard]] Error fail(const Error& error);
  [[nodiscard]] bool has_failed() const { return failed_; }
  void throw_if_failed() const;

  /// For the end of a wait (NCCL-2). With several groups, any death is a failure here. Another rank may have
  /// aborted one group, and its stream may then have sent wrong data through the next before that was
  /// aborted.
  void throw_if_any_rank_failed();

 private:
  [[nodiscard]] bool can_watch_any();
  [[nodiscard]] bool has_several_groups();

  std::mutex mutex_;
  std::vector<PeerWatch*> watches_;  ///< In the order in which the groups were joined.
  std::optional<Error> failure_;     ///< Written once, before failed_.
  std::atomic<bool> failed_ = false;
  std::atomic<std::size_t> unfinished_ = 0;
  std::atomic<Clock::time_point> last_progress_{};
};

}  // namespace troupe::gpu
