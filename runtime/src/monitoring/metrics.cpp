#include <troupe/runtime/metrics.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t longest_metric_text = 200;
constexpr std::size_t longest_metric_help = 1000;
constexpr std::size_t max_metric_labels = 16;
constexpr std::size_t max_metric_bounds = 100;

void check_metric_name(std::string_view what, const std::string& name) {
  constexpr std::string_view digits = "0123456789";
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  if (!name.empty() && name.size() <= longest_metric_text && name.find_first_of(digits) != 0 &&
      name.find_first_not_of(letters) == std::string::npos)
    return;
  throw InvalidArgument{
      fmt::format("{} is '{}'; it must be up to {} letters, digits and '_', with no digit first", what,
                  name.substr(0, longest_metric_text), longest_metric_text)};
}

void check_metric_options(const MetricOptions& options) {
  check_metric_name("a metric's name", options.name);
  const auto refuse = [&](const std::string& why) {
    throw InvalidArgument{fmt::format("the metric '{}' {}", options.name, why)};
  };
  if (options.name.starts_with("troupe_")) refuse("begins with troupe_, which is kept for Troupe's own");
  for (const char* ending : {"_bucket", "_sum", "_count"}) {
    if (options.name.ends_with(ending))
      refuse(fmt::format("ends in {}, which Prometheus keeps for the parts of a histogram", ending));
  }
  if (options.help.size() > longest_metric_help)
    refuse(fmt::format("has a help text past {} bytes", longest_metric_help));
  if (options.labels.size() > max_metric_labels)
    refuse(fmt::format("has more than {} labels", max_metric_labels));
  for (const auto& [name, value] : options.labels) {
    check_metric_name("a label's name", name);
    if (name == "program" || name == "le" || name.starts_with("__"))
      refuse(fmt::format("has the label '{}', which is set for it", name));
    if (value.size() > longest_metric_text)
      refuse(fmt::format("has a value past {} bytes in its label '{}'", longest_metric_text, name));
  }
}

void check_metric_bounds(const std::string& name, const std::vector<double>& bounds) {
  const bool are_finite = std::ranges::all_of(bounds, [](double bound) { return std::isfinite(bound); });
  const bool rise = std::ranges::adjacent_find(bounds, std::greater_equal{}) == bounds.end();
  if (bounds.empty() || bounds.size() > max_metric_bounds || !are_finite || !rise) {
    throw InvalidArgument{fmt::format(
        "the histogram '{}' needs from 1 to {} finite bounds, each above the last", name, max_metric_bounds)};
  }
}

}  // namespace

bool MetricCell::update(double value) {
  const std::lock_guard lock{mutex_};
  delta_.value = description_.kind == MetricKind::Gauge ? value : delta_.value + value;
  if (description_.kind == MetricKind::Histogram)
    ++delta_.counts[std::ranges::lower_bound(delta_.bounds, value) - delta_.bounds.begin()];
  return !std::exchange(is_changed_, true);
}

MetricSeries MetricCell::take() {
  const std::lock_guard lock{mutex_};
  is_changed_ = false;
  MetricSeries delta = std::exchange(delta_, description_);
  if (delta.kind == MetricKind::Gauge) delta_.value = delta.value;  // For a new head.
  return delta;
}

MetricHandle::MetricHandle(Context context, MetricKind kind, const MetricOptions& options,
                           std::vector<double> bounds)
    : context_{std::move(context)} {
  check_metric_options(options);
  MetricSeries description{options.name, options.help, kind, options.labels};
  if (kind == MetricKind::Histogram) {
    check_metric_bounds(options.name, bounds);
    description.counts.resize(bounds.size() + 1);
    description.bounds = std::move(bounds);
  }
  Core& core = context_.core();
  const EventLoop::Locked locked{core.loop};
  cell_ = core.activity.cell_for(std::move(description));
}

void MetricHandle::update(double value) const {
  const MetricSeries& description = cell_->description();
  const bool is_counter = description.kind == MetricKind::Counter;
  if (!std::isfinite(value) || (is_counter && value < 0)) {
    throw InvalidArgument{fmt::format("the metric '{}' was given {}; it takes finite numbers{}",
                                      description.name, value, is_counter ? " from 0 up" : "")};
  }
  if (!cell_->update(value)) return;
  Core& core = context_.core();
  if (core.is_inherited()) return;
  const EventLoop::Locked locked{core.loop};
  core.activity.on_changed(cell_);
}

}  // namespace troupe::detail
