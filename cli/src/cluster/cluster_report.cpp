#include "cluster_report.hpp"

#include <troupe/actors/detail/operations.hpp>
#include <troupe/runtime/durable_state.hpp>

#include "monitoring/usage_report.hpp"
#include "text.hpp"

#include <unistd.h>

#include <algorithm>

namespace troupe::cli {
namespace {

Json pending_json(const PendingInfo& pending) {
  return {{"what", pending.what},
          {"need", resources_json(pending.need)},
          {"waited_s", seconds_in(pending.waited)},
          {"why", pending.why}};
}

}  // namespace

std::map<std::string, double> count_by_status(std::span<const Job> jobs) {
  std::map<std::string, double> counts;
  for (const std::string_view name : job_status_names) counts[std::string{name}] = 0;
  for (const Job& job : jobs) ++counts[std::string{name_of(job.state.status)}];
  return counts;
}

Json status_report(const Context& context, std::span<const Job> jobs) {
  const Inspection inspection = inspect(context, InspectionDepth::Usage);
  const Allocations allocations = list_allocations(context);
  const std::map<std::string, double> counts = count_by_status(jobs);
  Json pending = Json::array();
  for (const PendingInfo& wait : allocations.pending) pending.push_back(pending_json(wait));
  return {{"head", {{"pid", getpid()}}},
          {"nodes", nodes_json(context, allocations, inspection)},
          {"pending", pending},
          {"jobs", std::map<std::string, std::size_t>{counts.begin(), counts.end()}}};
}

Json states_report(const Context& context) {
  Json states = Json::array();
  for (const StateInfo& state : list_states(context))
    states.push_back({{"name", state.name},
                      {"namespace", state.name_space},
                      {"type", state.type},
                      {"in_use", state.in_use}});
  return states;
}

void explain_pending(const Context& context, std::span<Job> jobs) {
  const auto is_pending = [](const Job& job) { return job.state.status == JobStatus::Pending; };
  if (std::ranges::none_of(jobs, is_pending)) return;
  const std::vector<PendingInfo> waits = list_allocations(context).pending;
  for (Job& job : jobs) {
    if (!is_pending(job)) continue;
    const auto wait =
        std::ranges::find(waits, std::string{detail::job_prefix} + job.request.id, &PendingInfo::what);
    if (wait == waits.end()) continue;
    job.state.message = job.state.retries_used > 0 ? job.state.message + " " + wait->why : wait->why;
  }
}

Json plot_points(std::string_view metrics) {
  constexpr std::size_t max_points = 500;
  constexpr std::size_t longest_line = 4096;
  const std::vector<std::string_view> lines = split(metrics.substr(0, metrics.rfind('\n') + 1), '\n');
  const std::size_t stride = lines.size() / max_points + 1;
  Json points = Json::array();
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if ((i % stride != 0 && i + 1 != lines.size()) || lines[i].size() > longest_line) continue;
    Json line = Json::parse(lines[i], nullptr, false);
    if (!line.is_object() || !line["step"].is_number()) continue;
    Json& point = points.emplace_back();
    for (const char* key : {"step", "loss", "reward", "tokens_per_s"}) {
      if (line[key].is_number()) point[key] = line[key];
    }
  }
  return points;
}

}  // namespace troupe::cli
