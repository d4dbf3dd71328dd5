#include "cluster/monitoring/listings.hpp"

#include <troupe/actors/detail/operations.hpp>

#include "cluster/monitoring/usage_report.hpp"
#include "cluster/text.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

namespace troupe::cli {
namespace {

constexpr auto actor_states = std::to_array<std::string_view>({"pending", "alive", "restarting", "dead"});
constexpr auto call_states =
    std::to_array<std::string_view>({"queued", "waiting", "running", "succeeded", "failed", "cancelled"});

void check_states(const ListFilter& filter, std::span<const std::string_view> known) {
  if (!filter.state) return;
  const std::vector<std::string_view> states = split(*filter.state, ',');
  const auto is_known = [&](std::string_view state) { return std::ranges::count(known, state) > 0; };
  if (states.empty() || !std::ranges::all_of(states, is_known))
    throw InvalidArgument{
        fmt::format("the state is \"{}\"; it must be among {}", *filter.state, fmt::join(known, ", "))};
}

void check_filters(const ListFilter& filter, std::string_view kind,
                   std::initializer_list<std::string_view> allowed) {
  const std::map<std::string_view, bool> given{{"job", filter.job.has_value()},
                                               {"state", filter.state.has_value()},
                                               {"name", filter.name.has_value()},
                                               {"actor", filter.actor.has_value()},
                                               {"limit", filter.limit.has_value()}};
  for (const auto& [name, is_given] : given) {
    if (is_given && std::ranges::count(allowed, name) == 0)
      throw InvalidArgument{fmt::format("a list of {} has no filter `{}`", kind, name)};
  }
}

bool has_state(const ListFilter& filter, std::string_view state) {
  return !filter.state || std::ranges::count(split(*filter.state, ','), state) > 0;
}

bool has_name(const ListFilter& filter, const std::string& name) {
  return !filter.name || *filter.name == name || fnmatch(filter.name->c_str(), name.c_str(), 0) == 0;
}

bool has_place(const ListFilter& filter, const Origin& origin, NodeId node) {
  return (!filter.job || *filter.job == origin.job || *filter.job == origin.program) &&
         filter.node.value_or(node) == node;
}

Json node_or_null(NodeId node) { return node == NodeId{} ? Json() : Json(node); }

/// `process` is null if it has none, or its node has not answered.
Json actor_json(const ActorRecord& actor, const ProcessUsage* process, const Inspection& inspection) {
  const ActorInfo& info = actor.info;
  if (info.state == ActorInfo::State::Dead) process = nullptr;
  const auto found = inspection.queues.find(info.id);
  const bool has_queue = found != inspection.queues.end() && info.name_space != detail::job_name_space;
  const ActorQueue queue = has_queue ? found->second : ActorQueue{};
  Json item{{"id", info.id},
            {"type", info.type},
            {"name", info.name},
            {"namespace", info.name_space},
            {"state", name_of(info.state)},
            {"node", node_or_null(process != nullptr ? process->node : info.node)},
            {"detached", info.detached},
            {"restarts", info.restarts},
            {"durable", info.durable},
            {"cause", text_or_null(info.cause)},
            {"process", text_or_null(actor.process)},
            {"pid", process != nullptr ? Json(process->pid) : Json()},
            {"shares_worker", actor.shares_worker},
            {"queued", queue.queued},
            {"running", queue.running},
            {"held", resources_json(actor.held)}};
  add_origin(item, actor.origin);
  const Usage nothing;
  const Usage* unmeasured = info.state == ActorInfo::State::Alive ? nullptr : &nothing;
  add_usage(item, process != nullptr ? &process->usage : unmeasured);
  return item;
}

Listing actors_listing(const Context& context, const ListFilter& filter) {
  check_filters(filter, "actors", {"job", "state", "name"});
  check_states(filter, actor_states);
  const std::vector<ActorRecord> actors =
      list_actor_records(context, filter.all || filter.state ? WithDead::Yes : WithDead::No);
  const Inspection inspection = inspect(context, InspectionDepth::Queues);
  std::map<std::string, const ProcessUsage*> processes;
  for (const ProcessUsage& process : inspection.processes) processes[process.id] = &process;
  Listing listing{.silent_nodes = inspection.silent_nodes};
  for (const ActorRecord& actor : actors) {
    const ActorInfo& info = actor.info;
    if (has_place(filter, actor.origin, info.node) && has_state(filter, name_of(info.state)) &&
        (has_name(filter, info.name) || has_name(filter, info.type)))
      listing.items.push_back(actor_json(actor, processes[actor.process], inspection));
  }
  return listing;
}

std::string_view name_of(CallState state) { return call_states.at(static_cast<std::size_t>(state)); }

Json call_json(const CallInfo& call) {
  Json item{{"id", call.id},
            {"name", call.name},
            {"node", node_or_null(call.node)},
            {"pid", call.pid != 0 ? Json(call.pid) : Json()},
            {"state", name_of(call.state)},
            {"actor", text_or_null(call.actor)},
            {"age_s", seconds_in(call.age)},
            {"ran_s", call.ran ? Json(seconds_in(*call.ran)) : Json()},
            {"waits_for", text_or_null(call.waits_for)},
            {"failure", text_or_null(call.failure)}};
  add_origin(item, call.origin);
  return item;
}

/// The nodes know these from the workers' status pages, so even a worker of an earlier release is among them.
std::vector<CallInfo> running_calls(const Context& context, const Inspection& inspection) {
  std::map<std::string, const CallInfo*> details;
  for (const CallInfo& call : inspection.calls) details.try_emplace(call.id, &call);
  std::map<std::pair<NodeId, int>, Origin> origins;
  for (const ProcessUsage& process : inspection.processes)
    origins[{process.node, process.pid}] = process.origin;
  std::vector<CallInfo> calls;
  for (const TaskInfo& task : list_tasks(context)) {
    CallInfo& call = calls.emplace_back(CallInfo{task.id, task.name, CallState::Running,
                                                 origins[{task.node, task.pid}], "", task.node, task.pid});
    const CallInfo* detail = details[task.id];
    if (detail == nullptr || detail->state > CallState::Running) continue;
    call.actor = detail->actor;
    call.age = detail->age;
    call.ran = detail->ran;
  }
  return calls;
}

/// A node of an earlier release has no inspector, but still tells which calls are running.
void add_calls_of_older_nodes(const Context& context, Inspection& inspection) {
  const auto is_older = [&](NodeId node) {
    return std::ranges::count(inspection.nodes, node, &NodeUsage::node) == 0 &&
           std::ranges::count(inspection.silent_nodes, node) == 0;
  };
  if (std::ranges::none_of(context.nodes(),
                           [&](const NodeInfo& node) { return node.alive && is_older(node.id); }))
    return;
  for (CallInfo& call : running_calls(context, inspection)) {
    if (!is_older(call.node)) continue;
    std::erase_if(inspection.calls, [&](const CallInfo& seen) {
      return seen.id == call.id && seen.state <= CallState::Running;
    });
    inspection.calls.push_back(std::move(call));
  }
}

/// Adds why there is no worker to the tasks that wait for one.
void explain_queued(const Context& context, std::vector<CallInfo>& calls) {
  std::map<std::string, std::string> reasons;
  for (const PendingInfo& pending : list_allocations(context).pending)
    reasons.try_emplace(pending.what, pending.why);
  for (CallInfo& call : calls) {
    const auto reason = reasons.find(call.name);
    if (call.state == CallState::Queued && call.actor.empty() && reason != reasons.end())
      call.waits_for += ". " + reason->second;
  }
}

Listing calls_listing(const Context& context, const ListFilter& filter) {
  check_states(filter, call_states);
  Inspection inspection = inspect(context, InspectionDepth::Calls);
  Listing listing{.silent_nodes = inspection.silent_nodes};
  std::vector<CallInfo> calls;
  if (filter.all || filter.state) {
    add_calls_of_older_nodes(context, inspection);
    calls = std::move(inspection.calls);
    explain_queued(context, calls);
    // Those that have started come first, so that a limit cuts the queue and not them.
    std::vector<CallInfo> others;
    for (CallInfo& call : std::exchange(calls, {})) {
      const bool has_started =
          call.state == CallState::Running || (call.state == CallState::Waiting && call.pid != 0);
      if (has_started) {
        calls.push_back(std::move(call));
      } else {
        others.push_back(std::move(call));
      }
    }
    std::ranges::move(others, std::back_inserter(calls));
    if (has_state(filter, "queued") || has_state(filter, "waiting"))
      listing.left_out = inspection.calls_left_out;
  } else {
    calls = running_calls(context, inspection);
  }
  std::map<CallState, std::uint64_t> counts;
  for (const CallInfo& call : calls) {
    if (!has_place(filter, call.origin, call.node) || !has_state(filter, name_of(call.state)) ||
        !has_name(filter, call.name) || filter.actor.value_or(call.actor) != call.actor)
      continue;
    if (++counts[call.state] > filter.limit.value_or(UINT64_MAX)) {
      ++listing.left_out;
    } else {
      listing.items.push_back(call_json(call));
    }
  }
  return listing;
}

Listing workers_listing(const Context& context, const ListFilter& filter) {
  check_filters(filter, "workers", {"job"});
  Inspection inspection = inspect(context, InspectionDepth::Usage);
  std::erase_if(inspection.processes, [&](const ProcessUsage& process) {
    return !has_place(filter, process.origin, process.node);
  });
  return {workers_json(inspection.processes, list_actor_records(context, WithDead::No)), 0,
          inspection.silent_nodes};
}

Listing nodes_listing(const Context& context, const ListFilter& filter) {
  check_filters(filter, "nodes", {});
  const Inspection inspection = inspect(context, InspectionDepth::Usage);
  Listing listing{.silent_nodes = inspection.silent_nodes};
  for (Json& node : nodes_json(context, list_allocations(context), inspection)) {
    if (!filter.node || node["id"] == *filter.node) listing.items.push_back(std::move(node));
  }
  return listing;
}

Listing objects_listing(const Context& context, const ListFilter& filter) {
  check_filters(filter, "objects", {});
  Listing listing;
  for (const ObjectInfo& object : list_objects(context)) {
    if (filter.node.value_or(object.node) != object.node) continue;
    listing.items.push_back({{"id", object.id},
                             {"node", object.node},
                             {"bytes", object.bytes},
                             {"spilled", object.spilled},
                             {"copy", object.copy},
                             {"readers", object.readers}});
  }
  return listing;
}

}  // namespace

std::string_view name_of(ActorInfo::State state) { return actor_states.at(static_cast<std::size_t>(state)); }

Listing list_report(const Context& context, std::string_view kind, const ListFilter& filter) {
  if (kind == "nodes") return nodes_listing(context, filter);
  if (kind == "workers") return workers_listing(context, filter);
  if (kind == "actors") return actors_listing(context, filter);
  if (kind == "tasks") return calls_listing(context, filter);
  if (kind == "objects") return objects_listing(context, filter);
  throw NotFound{
      fmt::format("cannot list \"{}\"; there are nodes, workers, actors, tasks and objects", kind)};
}

Json actor_report(const Context& context, const ActorRecord& actor) {
  const Inspection inspection = inspect(context, InspectionDepth::Queues);
  const auto process = std::ranges::find(inspection.processes, actor.process, &ProcessUsage::id);
  return actor_json(actor, process != inspection.processes.end() ? &*process : nullptr, inspection);
}

}  // namespace troupe::cli
