#include "monitoring/usage_history.hpp"

#include <algorithm>

namespace troupe::detail {

void UsageHistory::add(const Inspection& inspection, Time now) {
  for (const NodeUsage& node : inspection.nodes) {
    append(series_[UsageSubject::Node][troupe::to_string(node.node)],
           {{}, node.usage, node.store.memory_bytes, node.store.spilled_bytes}, now);
  }
  std::map<std::string, Usage> jobs;
  std::map<std::string, int> gpu_holders;
  for (const ProcessUsage& process : inspection.processes) {
    const Usage& own = process.usage;
    append(series_[UsageSubject::Process][process.id], {{}, own}, now);
    if (process.origin.job.empty()) continue;
    Usage& job = jobs[process.origin.job];
    job.cpu_percent += own.cpu_percent;
    job.cpu_seconds += own.cpu_seconds;
    job.rss_bytes += own.rss_bytes;
    job.gpu_memory_bytes += own.gpu_memory_bytes;
    if (own.gpu_percent) {
      const double mean = job.gpu_percent.value_or(0);
      job.gpu_percent = mean + ((*own.gpu_percent - mean) / ++gpu_holders[process.origin.job]);
    }
  }
  for (const auto& [id, usage] : jobs) append(series_[UsageSubject::Job][id], {{}, usage}, now);
  for (auto& [subject, series] : series_) forget_oldest(series, now);
}

/// A full series loses the point of its older half whose neighbours are closest. So it spans the subject's
/// whole life, and shows the last minutes in full.
void UsageHistory::append(std::vector<Point>& points, const UsageSample& sample, Time now) {
  if (points.size() == max_samples) {
    const auto gap_around = [&](std::size_t i) { return points[i + 1].time - points[i - 1].time; };
    std::size_t densest = 1;
    for (std::size_t i = 2; i < max_samples / 2; ++i)
      densest = gap_around(i) < gap_around(densest) ? i : densest;
    points.erase(points.begin() + static_cast<std::ptrdiff_t>(densest));
  }
  points.push_back({now, sample});
}

void UsageHistory::forget_oldest(Series& series, Time now) {
  std::vector<std::pair<Time, const std::string*>> ended;
  for (const auto& [id, points] : series) {
    if (points.back().time != now) ended.emplace_back(points.back().time, &id);
  }
  if (ended.size() <= max_ended) return;
  std::ranges::sort(ended);
  ended.resize(ended.size() - max_ended);
  for (const auto& [time, id] : ended) series.erase(std::string{*id});
}

std::vector<UsageSample> UsageHistory::of(UsageSubject subject, const std::string& id, Time now) const {
  std::vector<UsageSample> samples;
  const auto series = series_.find(subject);
  if (series == series_.end() || !series->second.contains(id)) return samples;
  for (const Point& point : series->second.at(id)) samples.emplace_back(point.sample).age = now - point.time;
  return samples;
}

}  // namespace troupe::detail
