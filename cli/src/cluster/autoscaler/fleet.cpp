#include "cluster/autoscaler/fleet.hpp"

#include <algorithm>
#include <set>

namespace troupe::cli {
namespace {

constexpr std::size_t random_id_bytes = 3;
constexpr Duration stable_node_time = std::chrono::minutes{1};
constexpr Duration first_start_pause = std::chrono::seconds{10};
constexpr Duration longest_start_pause = std::chrono::minutes{10};

}  // namespace

void Fleet::Machine::enter(MachineView::Stage stage, Time now) {
  if (std::exchange(view.stage, stage) != stage) since = now;
}

std::string Fleet::new_id(const NodeType& type) const {
  return prefix_ + type.name + "-" + random_hex(random_id_bytes);
}

std::string Fleet::type_of(const std::string& id) const {
  const std::size_t ending = 1 + (2 * random_id_bytes);
  if (!id.starts_with(prefix_) || id.size() <= prefix_.size() + ending) return {};
  return id.substr(prefix_.size(), id.size() - prefix_.size() - ending);
}

Fleet::Machine* Fleet::find_or_add(const std::string& id, Time now) {
  const std::string type = type_of(id);
  if (type.empty()) return nullptr;
  return &machines_.try_emplace(id, Machine{{id, type}, now}).first->second;
}

void Fleet::on_started(const std::string& id, Time now) { find_or_add(id, now); }

void Fleet::on_removed(const std::string& id, Time now) {
  if (forget_if_unlisted(id)) return;
  Machine& machine = machines_.at(id);
  machine.view.stage = MachineView::Stage::Removing;
  machine.since = now;
}

bool Fleet::forget_if_unlisted(const std::string& id) {
  return !machines_.at(id).is_listed && machines_.erase(id) > 0;
}

void Fleet::on_drained(NodeId node, Time now) {
  for (auto& [id, machine] : machines_) {
    if (machine.view.node == node) machine.enter(MachineView::Stage::Draining, now);
  }
}

void Fleet::on_listed(const std::vector<ListedMachine>& listed, Time now) {
  for (auto& [id, machine] : machines_) {
    machine.is_listed = false;
    machine.view.has_ended = true;
    machine.view.detail.clear();
  }
  for (const ListedMachine& entry : listed) {
    if (Machine* machine = find_or_add(entry.id, now)) {
      machine->view.has_ended = entry.has_ended;
      machine->view.detail = entry.detail;
      machine->is_listed = true;
    }
  }
  std::erase_if(machines_, [](const auto& entry) {
    return !entry.second.is_listed && entry.second.view.stage == MachineView::Stage::Removing;
  });
}

std::vector<const detail::NodeLoad*> Fleet::on_nodes(const std::vector<detail::NodeLoad>& nodes, Time now) {
  using Stage = MachineView::Stage;
  std::vector<const detail::NodeLoad*> joined;
  std::set<std::string> alive;
  for (const detail::NodeLoad& node : nodes) {
    const auto label = node.info.labels.find(detail::machine_label);
    Machine* machine = label != node.info.labels.end() ? find_or_add(label->second, now) : nullptr;
    if (machine == nullptr) continue;
    alive.insert(label->second);
    if (machine->view.stage == Stage::Starting) joined.push_back(&node);
    machine->enter(node.is_draining ? Stage::Draining : Stage::Serving, now);
    if ((node.is_draining || now - machine->since >= stable_node_time) &&
        !std::exchange(machine->view.has_lasted, true))
      on_success(machine->view.type);
    const bool was_used = std::exchange(machine->last_lease, node.last_lease) != node.last_lease;
    const bool is_new = std::exchange(machine->view.node, node.info.id) != node.info.id;
    if (node.is_held) {
      machine->idle_since.reset();
    } else if (was_used || is_new || !machine->idle_since) {
      machine->idle_since = now;
    }
  }
  for (auto& [id, machine] : machines_) {
    if (alive.contains(id)) continue;
    if (machine.view.stage == Stage::Serving) machine.enter(Stage::Lost, now);
    if (machine.view.stage == Stage::Draining) machine.enter(Stage::Left, now);
  }
  return joined;
}

Duration Fleet::on_failure(const std::string& type, Time now) {
  Failures& failures = failures_[type];
  if (now >= failures.until) {
    const int doublings = std::min(failures.count++, 10);
    failures.until = now + std::min(first_start_pause * (1 << doublings), longest_start_pause);
  }
  return failures.until - now;
}

std::vector<MachineView> Fleet::machines(Time now) const {
  std::vector<MachineView> views;
  for (const auto& [id, machine] : machines_) {
    MachineView& view = views.emplace_back(machine.view);
    view.time_in_stage = now - machine.since;
    if (machine.idle_since) view.idle_for = now - *machine.idle_since;
  }
  std::ranges::sort(views, std::greater{}, &MachineView::time_in_stage);
  return views;
}

std::map<std::string, Duration> Fleet::pauses(Time now) const {
  std::map<std::string, Duration> left;
  for (const auto& [type, failures] : failures_) left[type] = failures.until - now;
  return left;
}

}  // namespace troupe::cli
