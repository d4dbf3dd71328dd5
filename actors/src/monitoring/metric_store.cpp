#include "monitoring/metric_store.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::detail {
namespace {

constexpr const char* program_label = "program";

}  // namespace

std::optional<std::string> MetricStore::add(Address process, const Activity& activity, Time now) {
  const std::string& title = activity.origin.title();
  if (!programs_.contains(title)) forget_programs(now - time_kept);
  if (program_of_.try_emplace(process, title).second) ++programs_[title].processes;
  std::optional<std::string> warning;
  for (MetricSeries delta : activity.metrics) {
    delta.labels[program_label] = title;
    if (auto problem = add(process, std::move(delta), now)) warning = std::move(problem);
  }
  return warning && !std::exchange(programs_[title].was_warned, true) ? warning : std::nullopt;
}

std::optional<std::string> MetricStore::add(Address process, MetricSeries delta, Time now) {
  const Key key{delta.name, delta.labels};
  std::optional<std::string> warning;
  const auto namesake = entries_.lower_bound({delta.name, {}});
  if (namesake != entries_.end() && namesake->first.first == delta.name &&
      namesake->second.series.kind != delta.kind) {
    const auto is_namesake = [&](const auto& entry) { return entry.first.first == delta.name; };
    for (auto next = namesake; next != entries_.end() && is_namesake(*next); ++next) {
      const std::string& program = next->first.second.at(program_label);
      if (program != delta.labels.at(program_label) && programs_.at(program).processes > 0)
        return fmt::format("the metric '{}' is dropped: {} has one of that name and another kind", delta.name,
                           program);
    }
    warning = fmt::format("the metric '{}' was of another kind so far, and starts afresh", delta.name);
    std::erase_if(entries_, is_namesake);
  } else if (const auto old = entries_.find(key);
             old != entries_.end() && old->second.series.bounds != delta.bounds) {
    warning = fmt::format("the histogram '{}' had other bounds so far, and starts afresh", delta.name);
    entries_.erase(old);
  }
  if (!entries_.contains(key) && entries_.size() >= max_series) {
    forget_programs(now);
    if (entries_.size() >= max_series)
      return fmt::format("the metric '{}' is dropped: the head keeps {} names and sets of labels", delta.name,
                         max_series);
  }
  const auto [found, is_new] = entries_.try_emplace(key, Entry{delta});
  Entry& entry = found->second;
  if (delta.kind == MetricKind::Gauge) {
    entry.levels[process] = delta.value;
  } else if (!is_new) {
    entry.series.value += delta.value;
    for (std::size_t i = 0; i < std::min(delta.counts.size(), entry.series.counts.size()); ++i)
      entry.series.counts[i] += delta.counts[i];
  }
  return warning;
}

void MetricStore::on_death(Address process, Time now) {
  const auto title = program_of_.extract(process);
  if (!title) return;
  Program& program = programs_.at(title.mapped());
  if (--program.processes == 0) program.was_warned = false;
  program.last_death = now;
  for (auto next = entries_.begin(); next != entries_.end();) {
    std::map<Address, double>& levels = next->second.levels;
    const bool was_last_reporter = levels.erase(process) > 0 && levels.empty();
    next = was_last_reporter ? entries_.erase(next) : std::next(next);
  }
}

void MetricStore::forget_programs(Time time) {
  const auto is_over = [&](const auto& program) {
    return program.second.processes == 0 && program.second.last_death <= time;
  };
  if (std::erase_if(programs_, is_over) == 0) return;
  std::erase_if(entries_,
                [&](const auto& entry) { return !programs_.contains(entry.first.second.at(program_label)); });
}

std::vector<MetricSeries> MetricStore::list(Time now) {
  forget_programs(now - time_kept);
  std::vector<MetricSeries> all;
  for (const auto& [key, entry] : entries_) {
    MetricSeries& series = all.emplace_back(entry.series);
    if (series.kind == MetricKind::Gauge) series.value = 0;
    for (const auto& [process, level] : entry.levels) series.value += level;
  }
  return all;
}

}  // namespace troupe::detail
