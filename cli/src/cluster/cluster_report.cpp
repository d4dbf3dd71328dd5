#include "cluster_report.hpp"

#include <troupe/actors/cluster_state.hpp>
#include <troupe/runtime/durable_state.hpp>

#include "text.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

namespace troupe::cli {
namespace {

Json resources_json(const Resources& amounts) {
  return {
      {"cpus", amounts.cpus}, {"gpus", amounts.gpus}, {"memory", amounts.memory}, {"custom", amounts.custom}};
}

Json gpus_json(const NodeInfo& node, const Allocations& allocations) {
  Json gpus = Json::array();
  for (const std::string& uuid : node.gpus) {
    Json holders = Json::array();
    for (const LeaseInfo& lease : allocations.leases) {
      if (lease.node != node.id || std::ranges::count(lease.gpus, uuid) == 0) continue;
      holders.push_back({{"what", lease.what}, {"share", std::min(lease.held.gpus, 1.0)}});
    }
    gpus.push_back({{"uuid", uuid}, {"holders", holders}});
  }
  return gpus;
}

/// A program on a machine with no node brings one of its own, which offers nothing.
bool is_visitor(const NodeInfo& node) {
  const auto role = node.labels.find("troupe.role");
  return role != node.labels.end() && role->second == "visitor";
}

Json nodes_json(const Context& context, const Allocations& allocations) {
  Json nodes = Json::array();
  for (const NodeInfo& node : context.nodes()) {
    if (!node.alive && is_visitor(node)) continue;
    const bool draining = std::ranges::count(allocations.draining, node.id) > 0;
    nodes.push_back({{"id", node.id},
                     {"state", !node.alive ? "dead"
                               : draining  ? "draining"
                                           : "alive"},
                     {"alive", node.alive},
                     {"host", node.host},
                     {"pid", node.pid},
                     {"labels", node.labels},
                     {"capacity", resources_json(node.capacity)},
                     {"available", resources_json(node.available)},
                     {"gpus", gpus_json(node, allocations)}});
  }
  return nodes;
}

Json item_json(const ActorInfo& actor) {
  constexpr std::array states{"pending", "alive", "restarting", "dead"};
  return {{"id", actor.id},
          {"type", actor.type},
          {"name", actor.name},
          {"namespace", actor.name_space},
          {"state", states.at(static_cast<std::size_t>(actor.state))},
          {"node", actor.node == NodeId{} ? Json() : Json(actor.node)},
          {"detached", actor.detached},
          {"restarts", actor.restarts},
          {"durable", actor.durable},
          {"cause", actor.cause.empty() ? Json() : Json(actor.cause)}};
}

Json item_json(const TaskInfo& task) {
  return {{"id", task.id}, {"name", task.name}, {"node", task.node}, {"pid", task.pid}};
}

Json item_json(const ObjectInfo& object) {
  return {{"id", object.id},           {"node", object.node}, {"bytes", object.bytes},
          {"spilled", object.spilled}, {"copy", object.copy}, {"readers", object.readers}};
}

Json item_json(const PendingInfo& pending) {
  return {{"what", pending.what},
          {"need", resources_json(pending.need)},
          {"waited_s", std::chrono::duration<double>{pending.waited}.count()},
          {"why", pending.why}};
}

template <class Item>
Json items_json(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(item_json(item));
  return list;
}

std::map<std::string, double> count_by_status(std::span<const Job> jobs) {
  std::map<std::string, double> counts;
  for (const std::string_view name : job_status_names) counts[std::string{name}] = 0;
  for (const Job& job : jobs) ++counts[std::string{name_of(job.state.status)}];
  return counts;
}

/// The values of `label` are Troupe's own words and numbers, which need no escaping.
std::string gauge_text(std::string_view name, std::string_view help, std::string_view label,
                       const std::map<std::string, double>& samples) {
  std::string text = fmt::format("# HELP troupe_{0} {1}\n# TYPE troupe_{0} gauge\n", name, help);
  for (const auto& [value, sample] : samples) {
    text += fmt::format("troupe_{}{{{}=\"{}\"}} {}\n", name, label, value, sample);
  }
  return text;
}

std::map<std::string, double> count_by_state(const Json& items, std::initializer_list<const char*> states) {
  std::map<std::string, double> counts;
  for (const char* state : states) counts[state] = 0;
  for (const Json& item : items) ++counts[item.at("state").get<std::string>()];
  return counts;
}

}  // namespace

Json status_report(const Context& context, std::span<const Job> jobs) {
  const Allocations allocations = list_allocations(context);
  const std::map<std::string, double> counts = count_by_status(jobs);
  return {{"head", {{"pid", getpid()}}},
          {"nodes", nodes_json(context, allocations)},
          {"pending", items_json(allocations.pending)},
          {"jobs", std::map<std::string, std::size_t>{counts.begin(), counts.end()}}};
}

Json list_report(const Context& context, std::string_view kind, bool with_dead) {
  if (kind == "nodes") return nodes_json(context, list_allocations(context));
  if (kind == "actors") {
    std::vector<ActorInfo> actors = list_actors(context);
    if (with_dead) std::ranges::move(list_dead_actors(context), std::back_inserter(actors));
    return items_json(actors);
  }
  if (kind == "tasks") return items_json(list_tasks(context));
  if (kind == "objects") return items_json(list_objects(context));
  throw NotFound{fmt::format("cannot list \"{}\"; there are nodes, actors, tasks and objects", kind)};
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
    const auto wait = std::ranges::find(waits, "job " + job.request.id, &PendingInfo::what);
    if (wait == waits.end()) continue;
    job.state.message = job.state.retries_used > 0 ? job.state.message + " " + wait->why : wait->why;
  }
}

std::string prometheus_report(const Context& context, std::span<const Job> jobs) {
  const Allocations allocations = list_allocations(context);
  const Json nodes = nodes_json(context, allocations);
  const auto by_node = [&](const char* side, const char* resource) {
    std::map<std::string, double> samples;
    for (const Json& node : nodes) {
      if (node.at("alive").get<bool>()) samples[node.at("id").dump()] = node.at(side).at(resource);
    }
    return samples;
  };
  return gauge_text("nodes", "Nodes that have joined.", "state",
                    count_by_state(nodes, {"alive", "draining", "dead"})) +
         gauge_text("node_cpus", "CPUs that a node offers.", "node", by_node("capacity", "cpus")) +
         gauge_text("node_available_cpus", "CPUs that nothing holds.", "node", by_node("available", "cpus")) +
         gauge_text("node_gpus", "GPUs that a node offers.", "node", by_node("capacity", "gpus")) +
         gauge_text("node_available_gpus", "GPUs that nothing holds.", "node", by_node("available", "gpus")) +
         gauge_text("node_memory_bytes", "Memory that a node offers.", "node",
                    by_node("capacity", "memory")) +
         gauge_text("node_available_memory_bytes", "Memory that nothing has reserved.", "node",
                    by_node("available", "memory")) +
         gauge_text("leases", "Requests for resources.", "state",
                    {{"held", allocations.leases.size()}, {"pending", allocations.pending.size()}}) +
         gauge_text("actors", "Actors of all programs.", "state",
                    count_by_state(items_json(list_actors(context)), {"pending", "alive", "restarting"})) +
         gauge_text("jobs", "Jobs that the head remembers.", "status", count_by_status(jobs));
}

Json plot_points(std::string_view metrics) {
  constexpr std::size_t most_points = 500;
  constexpr std::size_t longest_line = 4096;
  const std::vector<std::string_view> lines = split(metrics.substr(0, metrics.rfind('\n') + 1), '\n');
  const std::size_t stride = lines.size() / most_points + 1;
  Json points = Json::array();
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if ((i % stride != 0 && i + 1 != lines.size()) || lines[i].size() > longest_line) continue;
    Json line = Json::parse(lines[i], nullptr, false);
    if (!line.is_object() || !line["step"].is_number()) continue;
    Json& point = points.emplace_back();
    for (const char* key : {"step", "loss", "tokens_per_s"}) {
      if (line[key].is_number()) point[key] = line[key];
    }
  }
  return points;
}

}  // namespace troupe::cli
