#include "monitoring/activity_reporter.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace troupe::detail {
namespace {

constexpr std::chrono::seconds report_delay{1};
constexpr std::size_t max_metrics = 1000;

bool wants_calls_recorded(const Settings& settings) {
  const auto found = settings.find(record_calls_setting);
  if (found == settings.end() || found->second == "yes") return true;
  if (found->second == "no") return false;
  throw InvalidArgument{
      fmt::format("the setting {} is '{}'; it must be yes or no", record_calls_setting, found->second)};
}

/// A worker has its driver's environment and arguments.
Origin own_origin() {
  const char* job = std::getenv("TROUPE_JOB_ID");
  return {job != nullptr ? job : "", program_invocation_short_name};
}

}  // namespace

ActivityReporter::ActivityReporter(EventLoop& loop, const Welcome& welcome)
    : loop_{loop},
      driver_{welcome.job.driver},
      origin_{own_origin()},
      records_calls_{wants_calls_recorded(welcome.settings.settings)} {}

void ActivityReporter::register_with_inspector() {
  loop_.transport().send(inspector_at(loop_.transport().self().node), ProcessStarted{origin_, getpid()});
}

std::shared_ptr<MetricCell> ActivityReporter::cell_for(MetricSeries description) {
  const auto namesake = cells_.lower_bound({description.name, {}});
  if (namesake != cells_.end() && namesake->first.first == description.name) {
    const MetricSeries& other = namesake->second->description();
    if (other.kind != description.kind || other.bounds != description.bounds)
      throw InvalidArgument{"the metric '" + description.name +
                            "' exists, with another kind or other bounds"};
  }
  std::pair key{description.name, description.labels};
  if (const auto found = cells_.find(key); found != cells_.end()) return found->second;
  if (cells_.size() == max_metrics) {
    throw LimitExceeded{
        fmt::format("cannot add the metric '{}': a process can have {} names and sets of labels",
                    description.name, max_metrics)};
  }
  auto cell = cells_[std::move(key)] = std::make_shared<MetricCell>(std::move(description));
  on_changed(cell);  // So that it shows as 0 until it is first used.
  return cell;
}

void ActivityReporter::on_changed(std::shared_ptr<MetricCell> cell) {
  changed_.push_back(std::move(cell));
  schedule();
}

void ActivityReporter::adopt(Cells cells) {
  for (const auto& [key, cell] : cells) on_changed(cell);
  cells_.merge(cells);
}

void ActivityReporter::schedule() {
  if (next_report_ == never) {
    next_report_ = loop_.now() + report_delay;
    loop_.wake_at(next_report_);
  }
}

void ActivityReporter::on_time() {
  if (next_report_ != never && loop_.reached(next_report_)) report();
}

void ActivityReporter::report() {
  if (std::exchange(next_report_, never) == never || loop_.disconnection()) return;
  Activity activity{origin_, getpid(), driver_};
  recorder_.report(activity, loop_.now());
  for (const std::shared_ptr<MetricCell>& cell : std::exchange(changed_, {}))
    activity.metrics.push_back(cell->take());
  loop_.transport().send(monitor_address, activity);
}

}  // namespace troupe::detail
