#include <troupe/actors/monitoring.hpp>

#include <algorithm>

#include "hosting/core_access.hpp"
#include "listings.hpp"
#include "monitoring/requests.hpp"

namespace troupe {
namespace {

template <class Request, class To>
typename Request::Response ask_if_monitored(const Context& context, To to, const Request& request) {
  detail::require_monitor(context.core());
  return detail::ask(context.core(), to, request);
}

detail::ObjectId live_actor_with_id(const Context& context, std::string_view id) {
  const std::vector<ActorInfo> actors = list_actors(context);
  const detail::ObjectId actor = detail::parse_id(id);
  const bool may_exist =
      actors.size() == longest_listing || std::ranges::count(actors, id, &ActorInfo::id) > 0;
  if (to_string(actor) != id || !may_exist)
    throw NotFound{"there is no actor with the id " + std::string{id}};
  return actor;
}

}  // namespace

Inspection inspect_cluster(const Context& context, InspectionDepth depth) {
  Inspection found =
      ask_if_monitored(context, detail::monitor_address, detail::InspectCluster{.depth = depth});
  auto held = detail::ask(context.core(), detail::placement_address, detail::ListWorkerLeases{});
  for (ProcessUsage& process : found.processes) process.held = std::move(held[process.id]);
  return found;
}

std::vector<ActorRecord> list_actor_records(const Context& context, WithDead with_dead) {
  return ask_if_monitored(context, detail::head_address,
                          detail::ListActorRecords{.with_dead = with_dead == WithDead::Yes});
}

void kill_actor(const Context& context, std::string_view id) {
  detail::ask(context.core(), detail::head_address,
              detail::KillActor{.actor = live_actor_with_id(context, id)});
}

void restart_actor(const Context& context, std::string_view id) {
  ask_if_monitored(context, detail::head_address,
                   detail::RestartActor{.actor = live_actor_with_id(context, id)});
}

std::string actor_log_by_id(const Context& context, std::string_view id) {
  return actor_log(context, id, detail::logs_by_id);
}

std::vector<UsageSample> usage_history(const Context& context, UsageSubject subject, std::string_view id) {
  return ask_if_monitored(context, detail::monitor_address,
                          detail::ReadUsageHistory{.subject = subject, .id = std::string{id}});
}

std::vector<MetricSeries> read_metrics(const Context& context) {
  return ask_if_monitored(context, detail::monitor_address, detail::ReadMetrics{});
}

std::vector<ProcessStacks> read_stacks(const Context& context, NodeId node, int pid) {
  return ask_if_monitored(context, detail::monitor_address, detail::ReadStacks{.node = node, .pid = pid});
}

std::string node_output(const Context& context, NodeId node) {
  return ask_if_monitored(context, detail::monitor_address, detail::ReadNodeOutput{.node = node});
}

void detail::expect_nodes(const Context& context, const std::vector<ExpectedNodes>& nodes) {
  // The head could not refuse a bad amount.
  for (const ExpectedNodes& kind : nodes) std::ignore = Amounts::from(kind.capacity);
  ask_if_monitored(context, placement_address, ExpectNodes{.nodes = nodes});
}

detail::DemandReport detail::list_demand(const Context& context) {
  return ask_if_monitored(context, placement_address, ListDemand{});
}

bool detail::holds_results(const Context& context, NodeId node) {
  if (may_hold_originals(ask(context.core(), store_at(node), ListObjects{}))) return true;
  const NodeReport report =
      ask(context.core(), inspector_at(node), InspectNode{.depth = InspectionDepth::Queues});
  return std::ranges::any_of(report.processes, [](const ProcessReport& process) {
    return process.state.is_needed || process.usage.role == ProcessUsage::Role::Driver;
  });
}

}  // namespace troupe
