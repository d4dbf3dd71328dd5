#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>

#include "core.hpp"
#include "listings.hpp"

namespace troupe {
namespace {

template <class Question>
typename Question::Answer ask_cluster(const Context& context, detail::Address to, Question question = {}) {
  detail::Core& core = context.core();
  const detail::Pump::Locked locked{core.pump};
  return core.ask(to, question);
}

template <class Question>
typename Question::Answer ask_every_node(const Context& context, detail::Slot slot) {
  typename Question::Answer all;
  for (const NodeInfo& node : context.nodes()) {
    try {
      if (node.alive && all.size() < longest_listing) {
        std::ranges::move(ask_cluster<Question>(context, {node.id, slot}), std::back_inserter(all));
      }
    } catch (const NotFound&) {  // NOLINT(*-empty-catch): the node has just gone, with all that it had.
    }
  }
  all.resize(std::min(all.size(), longest_listing));
  return all;
}

}  // namespace

std::vector<ActorInfo> list_actors(const Context& context) {
  return ask_cluster<detail::ListActors>(context, detail::head_address);
}

std::vector<TaskInfo> list_tasks(const Context& context) {
  return ask_every_node<detail::ListTasks>(context, detail::Slot::Node);
}

std::vector<ObjectInfo> list_objects(const Context& context) {
  return ask_every_node<detail::ListObjects>(context, detail::Slot::Store);
}

Allocations list_allocations(const Context& context) {
  return ask_cluster<detail::ListAllocations>(context, detail::placement_address);
}

void drain_node(const Context& context, NodeId node) {
  ask_cluster(context, detail::head_address, detail::DrainNode{.node = node});
}

}  // namespace troupe
