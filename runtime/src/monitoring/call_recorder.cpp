#include "monitoring/call_recorder.hpp"

#include <algorithm>
#include <utility>

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto duration_bounds = std::to_array<Duration>(
    {10us, 50us, 100us, 500us, 1ms, 5ms, 10ms, 50ms, 100ms, 500ms, 1s, 5s, 10s, 60s, 600s});
constexpr Duration slow_call = 10ms;
constexpr Duration time_per_allowed_call = 20ms;
constexpr std::size_t longest_noted_failure = 2000;

double to_seconds(Duration time) { return std::chrono::duration<double>{time}.count(); }

}  // namespace

void CallRecorder::Durations::add(Duration time) {
  static_assert(duration_bounds.size() + 1 == bucket_count);
  std::size_t bucket = 0;
  while (bucket < duration_bounds.size() && time > duration_bounds[bucket]) ++bucket;
  ++counts[bucket];
  sum += std::max(time, Duration::zero());
}

void CallRecorder::announce() {
  if (!std::exchange(has_updates_, true)) on_update_();
}

CallRecorder::Counts& CallRecorder::counts_of(const Code& code) {
  if (&code != last_code_) {
    last_code_ = &code;
    last_counts_ = &counts_[&code];
    announce();
  }
  return *last_counts_;
}

void CallRecorder::count_result(const Code& code, CallState state, Duration latency) {
  Counts& counts = counts_of(code);
  ++counts.results[static_cast<std::size_t>(state) - static_cast<std::size_t>(CallState::Succeeded)];
  counts.latency.add(latency);
}

void CallRecorder::count_run(const Code& code, Duration time) { counts_of(code).run.add(time); }

void CallRecorder::note(const Ending& ending) {
  const CallState state = state_after(ending.failure);
  int& others = ending.ran >= slow_call ? slow_allowance_ : quick_allowance_;
  int& allowance = state == CallState::Failed ? failed_allowance_ : others;
  if (allowance == 0) return;
  --allowance;
  EndedCall call{ending.id, ending.code.name, ending.actor, state, {}, ending.ran};
  if (ending.failure != nullptr)
    call.failure = ending.failure->without_exception().message.substr(0, longest_noted_failure);
  noted_.push_back({std::move(call), ending.time});
  announce();
}

void CallRecorder::report(Activity& activity, Time now) {
  for (Noted& noted : std::exchange(noted_, {})) {
    noted.call.ago = now - noted.time;
    activity.calls.push_back(std::move(noted.call));
  }
  const auto gain = std::min<std::int64_t>((now - allowed_at_) / time_per_allowed_call, largest_allowance);
  if (gain > 0) allowed_at_ = now;
  for (int* allowance : {&quick_allowance_, &slow_allowance_, &failed_allowance_})
    *allowance = std::min(*allowance + static_cast<int>(gain), largest_allowance);

  const auto add_histogram = [&](const char* name, const char* help, const Code& code,
                                 const Durations& times) {
    if (times.counts == Durations{}.counts) return;
    MetricSeries series{name, help, MetricKind::Histogram, {{"function", code.name}}, to_seconds(times.sum)};
    std::ranges::transform(duration_bounds, std::back_inserter(series.bounds), to_seconds);
    series.counts.assign(times.counts.begin(), times.counts.end());
    activity.metrics.push_back(std::move(series));
  };
  for (const auto& [code, counts] : counts_) {
    constexpr std::array outcomes{"succeeded", "failed", "cancelled"};
    for (std::size_t i = 0; i < outcomes.size() && counts.results != Counts{}.results; ++i) {
      activity.metrics.push_back({"troupe_calls_total",
                                  "Calls of tasks and methods that have ended.",
                                  MetricKind::Counter,
                                  {{"function", code->name}, {"outcome", outcomes.at(i)}},
                                  static_cast<double>(counts.results.at(i))});
    }
    add_histogram("troupe_call_latency_seconds", "From a call to its result, at the caller.", *code,
                  counts.latency);
    add_histogram("troupe_call_run_seconds", "From a call's start to its end, in its worker.", *code,
                  counts.run);
  }
  counts_.clear();
  last_code_ = nullptr;
  has_updates_ = false;
}

}  // namespace troupe::detail
