#pragma once

// Decides what each pass of an engine computes. It has no clock, no device and no randomness.

#include "inference/page_allocator.hpp"

#include <deque>

namespace troupe::train {

struct ScheduledSequence {
  std::uint64_t id = 0;
  std::vector<std::int32_t> tokens;  ///< The prompt, and what has been generated. They fit the whole cache.
  std::uint32_t adapter = 0;

  // While it runs.
  std::size_t computed = 0;  ///< How many tokens the pages hold, once the scheduled pass has run.
  std::size_t reused = 0;    ///< How many of those it found in the cache.
  std::vector<Page> pages;
  Prefix prefix{};  ///< Of the full pages among those computed.
};

struct SchedulerState {
  PageAllocator pages;
  std::vector<ScheduledSequence> running;  ///< The oldest first.
  std::deque<ScheduledSequence> waiting;   ///< Likewise, and all younger than those.
};

struct PassBounds {
  std::size_t sequences = 0;
  std::size_t tokens = 0;  ///< At least as many.
};

struct ScheduledPass {
  SchedulerState state;
  /// For each running sequence, how many tokens the pass computes: the last of its `computed` ones. If that
  /// reaches the sequence's end, the caller appends a token or removes it before the next call.
  std::vector<std::size_t> chunks;
  std::size_t preempted = 0;
};

/// Sequences run in the order of their arrival. When pages run out, the youngest goes back to wait, and is
/// later computed again.
///
/// SCHED-1 (bounded): a pass stays within its bounds, and gives every running sequence at least one token.
/// SCHED-2 (right pages): by the end of a pass, a sequence's pages hold its own first `computed` tokens.
/// SCHED-3 (progress): the oldest sequence is in every pass.
/// SCHED-4 (no leak): once every sequence is removed, every page is available.
[[nodiscard]] ScheduledPass schedule(SchedulerState state, const PassBounds& bounds);

/// Frees its pages. Does nothing for an unknown id.
void remove_sequence(SchedulerState& state, std::uint64_t id);

}  // namespace troupe::train
