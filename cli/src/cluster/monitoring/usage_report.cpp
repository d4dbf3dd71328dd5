#include "cluster/monitoring/usage_report.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>

namespace troupe::cli {
namespace {

double to_tenths(double value) { return std::round(value * 10) / 10; }

Json percent_or_null(const std::optional<double>& percent) {
  return percent ? Json(to_tenths(*percent)) : Json();
}

Json gpus_json(const NodeInfo& node, const Allocations& allocations, const NodeUsage* usage) {
  Json gpus = Json::array();
  for (const std::string& uuid : node.gpus) {
    Json holders = Json::array();
    for (const LeaseInfo& lease : allocations.leases) {
      if (lease.node != node.id || std::ranges::count(lease.gpus, uuid) == 0) continue;
      holders.push_back({{"what", lease.what}, {"share", std::min(lease.held.gpus, 1.0)}});
    }
    GpuUsage gpu;
    if (usage != nullptr) {
      if (const auto found = std::ranges::find(usage->gpus, uuid, &GpuUsage::uuid);
          found != usage->gpus.end())
        gpu = *found;
    }
    gpus.push_back({{"uuid", uuid},
                    {"holders", holders},
                    {"percent", percent_or_null(gpu.percent)},
                    {"used_bytes", gpu.total_bytes > 0 ? Json(gpu.used_bytes) : Json()},
                    {"total_bytes", gpu.total_bytes > 0 ? Json(gpu.total_bytes) : Json()}});
  }
  return gpus;
}

/// A program on a machine with no node brings one of its own, which offers nothing.
bool is_visitor(const NodeInfo& node) {
  const auto role = node.labels.find("troupe.role");
  return role != node.labels.end() && role->second == "visitor";
}

void add_node_usage(Json& item, const NodeUsage* node) {
  add_usage(item, node != nullptr ? &node->usage : nullptr);
  item["store"] = item["machine_memory"] = nullptr;
  if (node == nullptr) return;
  item["store"] = {{"capacity_bytes", node->store.capacity_bytes},
                   {"used_bytes", node->store.memory_bytes},
                   {"spilled_bytes", node->store.spilled_bytes},
                   {"blocks", node->store.blocks}};
  item["machine_memory"] = {{"used_bytes", node->machine.used}, {"limit_bytes", node->machine.limit}};
}

}  // namespace

Json resources_json(const Resources& amounts) {
  return {
      {"cpus", amounts.cpus}, {"gpus", amounts.gpus}, {"memory", amounts.memory}, {"custom", amounts.custom}};
}

void add_usage(Json& item, const Usage* usage) {
  const Usage known = usage != nullptr ? *usage : Usage{};
  const Json fields{{"cpu_percent", to_tenths(known.cpu_percent)},
                    {"cpu_seconds", known.cpu_seconds},
                    {"rss_bytes", known.rss_bytes},
                    {"gpu_percent", percent_or_null(known.gpu_percent)},
                    {"gpu_memory_bytes", known.gpu_memory_bytes}};
  for (const auto& [key, value] : fields.items()) item[key] = usage != nullptr ? value : Json();
}

void add_origin(Json& item, const Origin& origin) {
  item["job"] = text_or_null(origin.job);
  item["program"] = text_or_null(origin.program);
}

Inspection inspect(const Context& context, InspectionDepth depth) {
  Inspection found = inspect_cluster(context, depth);
  // A job's supervisor has no program.
  const auto is_own = [](const Origin& origin) {
    return origin.program.empty() || origin.program == program_invocation_short_name;
  };
  std::erase_if(found.calls, [&](const CallInfo& call) { return is_own(call.origin); });
  std::erase_if(found.processes, [&](const ProcessUsage& process) {
    return process.role == ProcessUsage::Role::Driver && is_own(process.origin);
  });
  return found;
}

Json nodes_json(const Context& context, const Allocations& allocations, const Inspection& inspection) {
  Json nodes = Json::array();
  for (const NodeInfo& node : context.nodes()) {
    if (!node.alive && is_visitor(node)) continue;
    const bool draining = std::ranges::count(allocations.draining, node.id) > 0;
    const auto measured = std::ranges::find(inspection.nodes, node.id, &NodeUsage::node);
    const NodeUsage* usage = measured != inspection.nodes.end() ? &*measured : nullptr;
    const char* live_state = draining ? "draining" : "alive";
    nodes.push_back({{"id", node.id},
                     {"state", node.alive ? live_state : "dead"},
                     {"alive", node.alive},
                     {"host", node.host},
                     {"pid", node.pid},
                     {"labels", node.labels},
                     {"capacity", resources_json(node.capacity)},
                     {"available", resources_json(node.available)},
                     {"gpus", gpus_json(node, allocations, usage)}});
    add_node_usage(nodes.back(), usage);
  }
  return nodes;
}

Json workers_json(std::span<const ProcessUsage> processes, std::span<const ActorRecord> actors) {
  constexpr std::array roles{"tasks", "actors", "job", "driver"};
  std::map<std::string, const ActorInfo*> lone_actors;
  for (const ActorRecord& actor : actors) {
    if (!actor.shares_worker) lone_actors[actor.process] = &actor.info;
  }
  std::vector<Json> workers;
  for (const ProcessUsage& process : processes) {
    const ActorInfo* actor = process.role == ProcessUsage::Role::Actors ? lone_actors[process.id] : nullptr;
    Json& item = workers.emplace_back(Json{{"id", process.id},
                                           {"node", process.node},
                                           {"pid", process.pid},
                                           {"role", roles.at(static_cast<std::size_t>(process.role))},
                                           {"type", text_or_null(process.actor_type)},
                                           {"actor", actor != nullptr ? Json(actor->id) : Json()},
                                           {"name", text_or_null(actor != nullptr ? actor->name : "")},
                                           {"running", text_or_null(process.running)},
                                           {"held", resources_json(process.held)}});
    add_origin(item, process.origin);
    add_usage(item, &process.usage);
  }
  std::ranges::sort(workers, std::greater{}, [](const Json& worker) {
    return std::tuple{worker["cpu_percent"].get<double>(), worker["rss_bytes"].get<std::uint64_t>(),
                      worker["pid"].get<int>()};
  });
  return workers;
}

Json top_report(const Context& context) {
  const Inspection inspection = inspect(context, InspectionDepth::Usage);
  Json alive = Json::array();
  for (Json& node : nodes_json(context, list_allocations(context), inspection)) {
    if (node["alive"].get<bool>()) alive.push_back(std::move(node));
  }
  return {{"nodes", alive},
          {"workers", workers_json(inspection.processes, list_actor_records(context, WithDead::No))}};
}

Json history_json(std::span<const UsageSample> samples) {
  Json points = Json::array();
  for (const UsageSample& sample : samples) {
    points.push_back({{"age_s", seconds_in(sample.age)},
                      {"store_bytes", sample.store_bytes},
                      {"spilled_bytes", sample.spilled_bytes}});
    add_usage(points.back(), &sample.usage);
  }
  return points;
}

Json stacks_json(std::span<const ProcessStacks> processes) {
  Json all = Json::array();
  for (const ProcessStacks& process : processes) {
    Json stacks = Json::array();
    for (const Stack& stack : process.stacks)
      stacks.push_back({{"title", stack.title}, {"frames", stack.frames}});
    all.push_back({{"pid", process.pid},
                   {"name", process.name},
                   {"stacks", stacks},
                   {"problem", text_or_null(process.problem)}});
  }
  return all;
}

}  // namespace troupe::cli
