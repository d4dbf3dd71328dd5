#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "hosting/code_table.hpp"
#include "protocol/monitor_messages.hpp"

namespace troupe::detail {

[[nodiscard]] inline CallState state_after(const Failure* failure) {
  if (failure == nullptr) return CallState::Succeeded;
  return failure->code == ErrorCode::Cancelled ? CallState::Cancelled : CallState::Failed;
}

/// Counts the calls that a process makes and runs, and notes those that end, until its next report.
///
/// HISTORY-1 (bounded): every call is counted, but only so many a second are noted. Failed, slow and quick
/// calls each have their own allowance, so a flood of one kind hides none of the others.
class CallRecorder {
 public:
  struct Ending {
    const Code& code;
    ObjectId id;
    ObjectId actor;
    const Failure* failure = nullptr;
    Time time;
    std::optional<Duration> ran;
  };

  /// `on_update` is called when there is first something to report.
  explicit CallRecorder(std::function<void()> on_update) : on_update_{std::move(on_update)} {}

  /// At the caller.
  void count_result(const Code& code, CallState state, Duration latency);
  /// At the worker.
  void count_run(const Code& code, Duration time);
  void note(const Ending& ending);

  /// Moves all that is new to `activity`.
  void report(Activity& activity, Time now);

 private:
  static constexpr std::size_t bucket_count = 16;
  static constexpr int largest_allowance = 500;

  struct Durations {
    std::array<std::uint64_t, bucket_count> counts{};
    Duration sum{};

    void add(Duration time);
  };
  struct Counts {
    std::array<std::uint64_t, 3> results{};  ///< From CallState::Succeeded on.
    Durations latency;
    Durations run;
  };
  struct Noted {
    EndedCall call;
    Time time;
  };

  Counts& counts_of(const Code& code);
  void announce();

  std::function<void()> on_update_;
  bool has_updates_ = false;
  std::unordered_map<const Code*, Counts> counts_;
  const Code* last_code_ = nullptr;
  Counts* last_counts_ = nullptr;
  std::vector<Noted> noted_;
  int quick_allowance_ = largest_allowance;
  int slow_allowance_ = largest_allowance;
  int failed_allowance_ = largest_allowance;
  Time allowed_at_;
};

}  // namespace troupe::detail
