#include "cluster/autoscaler/plan.hpp"

#include "protocol/demand.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>

namespace troupe::cli {
namespace {

using detail::Amounts;
using Stage = MachineView::Stage;

constexpr Duration longest_rejoin = std::chrono::minutes{1};
constexpr Duration longest_removal = std::chrono::minutes{1};
constexpr std::size_t max_plan_notes = 20;

std::int64_t whole_seconds(Duration time) { return time / std::chrono::seconds{1}; }

std::string with_detail(const std::string& text, const MachineView& machine) {
  return machine.detail.empty() ? text : text + " (" + machine.detail + ")";
}

std::optional<ScalingPlan::Removal> removal_of(const MachineView& machine, const AutoscalerConfig& config) {
  const auto remove = [&](const std::string& why) {
    return ScalingPlan::Removal{machine.id, with_detail(why, machine), !machine.has_lasted};
  };
  if (machine.stage == Stage::Left) return ScalingPlan::Removal{machine.id, "its node has left"};
  if (machine.stage == Stage::Removing && machine.time_in_stage > longest_removal)
    return ScalingPlan::Removal{machine.id, with_detail("it is still there", machine)};
  if (machine.stage == Stage::Starting && machine.has_ended) return remove("it ended before its node joined");
  if (machine.stage == Stage::Starting && machine.time_in_stage > config.start_timeout)
    return remove(fmt::format("its node did not join within {} s", whole_seconds(config.start_timeout)));
  if (machine.stage == Stage::Lost && (machine.has_ended || machine.time_in_stage > longest_rejoin))
    return remove("its node is gone");
  return std::nullopt;
}

/// What is free on a node that lives or is on its way.
class Room {
 public:
  Room(const Resources& free, Labels labels, NodeId node)
      : free_{Amounts::from(free)}, labels_{std::move(labels)}, node_{node} {
    for (std::int64_t left = free_.gpus; left > 0; left -= Amounts::unit)
      gpus_.insert(std::min(left, Amounts::unit));
  }
  explicit Room(const NodeType& type) : Room{type.capacity, labels_of(type), {}} {}

  /// Zero for one on its way.
  [[nodiscard]] NodeId node() const { return node_; }

  [[nodiscard]] bool takes(const Amounts& need, const Labels& wanted) const {
    const auto suitable = std::distance(gpus_.lower_bound(share_in(need)), gpus_.end());
    return free_.covers(need) && suitable * share_in(need) >= need.gpus &&
           std::ranges::includes(labels_, wanted);
  }

  void take(const Amounts& need) {
    free_ -= need;
    const std::int64_t share = share_in(need);
    for (std::int64_t left = need.gpus; left > 0; left -= share)
      gpus_.insert(gpus_.extract(gpus_.lower_bound(share)).value() - share);
  }

 private:
  /// A need is for a part of one GPU, or for whole ones.
  static std::int64_t share_in(const Amounts& need) { return std::min(need.gpus, Amounts::unit); }

  Amounts free_;
  std::multiset<std::int64_t> gpus_;  ///< What is free of each.
  Labels labels_;
  NodeId node_;
};

/// The first room that can take a part of the request, or their count. `used` have its other parts.
std::size_t room_for(const Amounts& need, const detail::WaitingDemand& request,
                     const std::vector<Room>& rooms, const std::set<std::size_t>& used) {
  for (std::size_t i = 0; i < rooms.size(); ++i) {
    const NodeId node = rooms[i].node();
    // A lone request that a live node could meet would not be waiting, so only a group counts on those.
    if (!request.strategy && node != NodeId{}) continue;
    const bool has_other_part = used.contains(i) || std::ranges::count(request.kept_nodes, node) > 0;
    if (request.strategy == GroupStrategy::StrictSpread && has_other_part) continue;
    if (rooms[i].takes(need, request.labels)) return i;
  }
  return rooms.size();
}

std::string wait_text(const detail::WaitingDemand& request, const Amounts& need) {
  std::string text = request.what + " waits for " + (need == Amounts{} ? "a node" : to_string(need));
  for (const auto& [name, value] : request.labels) text += fmt::format(" with {}={}", name, value);
  return text;
}

bool wants_gpus(const detail::WaitingDemand& request) {
  return std::ranges::any_of(request.bundles, [](const Resources& bundle) { return bundle.gpus > 0; });
}

std::vector<Amounts> needs_of(const detail::WaitingDemand& request) {
  std::vector<Amounts> needs;
  for (const Resources& bundle : request.bundles) {
    if (needs.empty() || request.strategy != GroupStrategy::StrictPack) needs.emplace_back();
    needs.back() += Amounts::from(bundle);
  }
  std::ranges::sort(needs, std::greater{},
                    [](const Amounts& need) { return std::pair{need.gpus, need.cpus}; });
  return needs;
}

class Planner {
 public:
  Planner(const AutoscalerConfig& config, const ScalingSnapshot& snapshot)
      : config_{config}, snapshot_{snapshot} {
    for (const NodeType& type : config.types) smallest_first_.push_back(&type);
    std::ranges::sort(smallest_first_, {}, [](const NodeType* type) {
      return std::tuple{type->capacity.gpus, type->capacity.cpus, type->capacity.memory, type->name};
    });
  }

  ScalingPlan plan() {
    count_machines();
    for (const NodeType& type : config_.types) start_up_to_minimum(type);
    // Other work would take the CPUs of a machine that was started for its GPUs.
    for (const bool with_gpus : {true, false}) {
      for (const detail::WaitingDemand& request : snapshot_.demand.waiting) {
        if (request.waited >= min_wait_to_grow && wants_gpus(request) == with_gpus) meet(request);
      }
    }
    drain_idle_nodes();
    plan_.starts = std::move(growth_.starts);
    return std::move(plan_);
  }

 private:
  /// All that meeting a request changes, so that a group which cannot be met in full can be taken back.
  struct Growth {
    std::vector<Room> rooms;
    std::map<std::string, std::uint32_t> machines;  ///< By type, in any stage.
    std::vector<ScalingPlan::Start> starts;
    std::set<NodeId> needed;
  };

  void note(const std::string& text) {
    if (plan_.notes.size() < max_plan_notes && std::ranges::count(plan_.notes, text) == 0)
      plan_.notes.push_back(text);
  }

  [[nodiscard]] const NodeType* type_named(const std::string& name) const {
    const auto found = std::ranges::find(config_.types, name, &NodeType::name);
    return found != config_.types.end() ? &*found : nullptr;
  }

  void count_machines() {
    for (const detail::NodeLoad& node : snapshot_.demand.nodes) {
      if (!node.is_draining) growth_.rooms.emplace_back(node.info.available, node.info.labels, node.info.id);
    }
    for (const MachineView& machine : snapshot_.machines) {
      ++growth_.machines[machine.type];  // One that is being removed may still cost money.
      if (auto removal = removal_of(machine, config_)) {
        plan_.removals.push_back(std::move(*removal));
        continue;
      }
      if (machine.stage == Stage::Serving) ++serving_[machine.type];
      if (machine.stage == Stage::Draining)
        note(fmt::format("{} drains, and is removed once its work has ended.", machine.id));
      if (machine.stage == Stage::Lost)
        note(fmt::format("{} has lost its node, which may join again.", machine.id));
      if (machine.stage == Stage::Removing)
        note(with_detail(machine.id + " is being removed", machine) + ".");
      if (machine.stage != Stage::Starting) continue;
      ++coming_[machine.type];
      note(with_detail(machine.id + " is starting", machine) + ".");
      if (const NodeType* type = type_named(machine.type)) growth_.rooms.emplace_back(*type);
    }
  }

  /// Why no machine of this type can be started now, or nothing.
  std::optional<std::string> obstacle_to(const NodeType& type) {
    if (growth_.machines[type.name] >= type.max)
      return fmt::format("{} is at its maximum of {}", type.name, type.max);
    const auto pause = snapshot_.pauses.find(type.name);
    if (pause == snapshot_.pauses.end() || pause->second <= Duration::zero()) return std::nullopt;
    return fmt::format("{} has failed to start, and is tried again in {} s", type.name,
                       whole_seconds(pause->second) + 1);
  }

  void start(const NodeType& type, std::string why) {
    ++growth_.machines[type.name];
    growth_.rooms.emplace_back(type);
    growth_.starts.push_back({type.name, std::move(why)});
  }

  void start_up_to_minimum(const NodeType& type) {
    for (std::uint32_t count = serving_[type.name] + coming_[type.name]; count < type.min; ++count) {
      if (const auto obstacle = obstacle_to(type)) {
        note(fmt::format("There are fewer nodes than the minimum, but {}.", *obstacle));
        return;
      }
      start(type, fmt::format("the minimum is {}", type.min));
    }
  }

  /// Whether it would fit if all were free, and every machine without GPUs had been started.
  [[nodiscard]] bool could_do_without_gpu_types(const detail::WaitingDemand& request) const {
    std::vector<Room> rooms;
    for (const detail::NodeLoad& node : snapshot_.demand.nodes) {
      if (!node.info.labels.contains(detail::machine_label))
        rooms.emplace_back(node.info.capacity, node.info.labels, node.info.id);
    }
    for (const NodeType& type : config_.types) {
      const auto kept =
          static_cast<std::size_t>(std::ranges::count_if(snapshot_.machines, [&](const MachineView& machine) {
            return request.strategy == GroupStrategy::StrictSpread && machine.type == type.name &&
                   std::ranges::count(request.kept_nodes, machine.node) > 0;
          }));
      const std::size_t most =
          std::min(type.max - std::min<std::size_t>(kept, type.max), request.bundles.size());
      if (type.capacity.gpus == 0) rooms.insert(rooms.end(), most, Room{type});
    }
    std::set<std::size_t> used;
    for (const Amounts& need : needs_of(request)) {
      const std::size_t place = room_for(need, request, rooms, used);
      if (place == rooms.size()) return false;
      rooms[place].take(need);
      used.insert(place);
    }
    return true;
  }

  /// Returns why it could start none.
  std::optional<std::string> start_for(const detail::WaitingDemand& request, const Amounts& need) {
    std::string obstacles;
    for (const NodeType* type : smallest_first_) {
      if (!Room{*type}.takes(need, request.labels)) continue;
      // GPUs are not rented for work that needs none, as long as other types could do it.
      if (need.gpus == 0 && type->capacity.gpus > 0 && !obstacles.empty() &&
          could_do_without_gpu_types(request))
        break;
      const std::optional<std::string> obstacle = obstacle_to(*type);
      if (!obstacle) {
        start(*type, wait_text(request, need));
        return std::nullopt;
      }
      if (type->max > 0) obstacles += (obstacles.empty() ? "" : ", and ") + *obstacle;
    }
    return obstacles.empty() ? "no type of node offers that" : obstacles;
  }

  void meet(const detail::WaitingDemand& request) {
    const std::optional<Growth> before = request.strategy ? std::optional{growth_} : std::nullopt;
    std::set<std::size_t> used;
    for (const Amounts& need : needs_of(request)) {
      const std::size_t place = room_for(need, request, growth_.rooms, used);
      if (const auto obstacle = place == growth_.rooms.size() ? start_for(request, need) : std::nullopt) {
        note(fmt::format("{}, but {}.", wait_text(request, need), *obstacle));
        if (before) growth_ = *before;
        return;
      }
      growth_.rooms[place].take(need);
      growth_.needed.insert(growth_.rooms[place].node());
      used.insert(place);
    }
  }

  void drain_idle_nodes() {
    std::vector<const MachineView*> idle;
    for (const MachineView& machine : snapshot_.machines) {
      if (machine.stage == Stage::Serving && machine.idle_for >= config_.idle_timeout &&
          !growth_.needed.contains(machine.node))
        idle.push_back(&machine);
    }
    std::ranges::sort(idle, std::greater{}, &MachineView::idle_for);
    for (const MachineView* machine : idle) {
      const NodeType* type = type_named(machine->type);
      if (type != nullptr && serving_[machine->type] <= type->min) continue;
      --serving_[machine->type];
      plan_.drains.push_back(
          {machine->node, fmt::format("it has been idle for {} s", whole_seconds(*machine->idle_for))});
    }
  }

  const AutoscalerConfig& config_;
  const ScalingSnapshot& snapshot_;
  std::vector<const NodeType*> smallest_first_;
  std::map<std::string, std::uint32_t> serving_;
  std::map<std::string, std::uint32_t> coming_;
  Growth growth_;
  ScalingPlan plan_;
};

}  // namespace

ScalingPlan plan_scaling(const AutoscalerConfig& config, const ScalingSnapshot& snapshot) {
  return Planner{config, snapshot}.plan();
}

Labels labels_of(const NodeType& type) {
  Labels labels = type.labels;
  labels[detail::node_type_label] = type.name;
  return labels;
}

}  // namespace troupe::cli
