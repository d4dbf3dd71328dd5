#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>

#include "hosting/core_access.hpp"
#include "listings.hpp"

namespace troupe {
namespace {

template <class Request, class ItsInbox>
typename Request::Response ask_every_node(const Context& context,
                                          detail::TypedAddress<ItsInbox> (*actor_at)(NodeId)) {
  typename Request::Response all;
  for (const NodeInfo& node : context.nodes()) {
    try {
      if (node.alive && all.size() < longest_listing) {
        std::ranges::move(detail::ask(context.core(), actor_at(node.id), Request{}), std::back_inserter(all));
      }
    } catch (const NotFound&) {  // NOLINT(*-empty-catch): the node has just gone, with all that it had.
    }
  }
  all.resize(std::min(all.size(), longest_listing));
  return all;
}

}  // namespace

std::vector<ActorInfo> list_actors(const Context& context) {
  detail::Core& core = context.core();
  if (detail::has_actor_services(core))
    return detail::ask(core, detail::head_address, detail::ListActorDetails{});
  std::vector<ActorInfo> actors;
  for (const detail::ListedActor& actor : detail::ask(core, detail::head_address, detail::ListActors{}))
    actors.push_back({actor.id, actor.type, actor.name, actor.name_space, actor.state, actor.node,
                      actor.detached, actor.restarts});
  return actors;
}

std::vector<ActorInfo> list_dead_actors(const Context& context) {
  detail::require_actor_services(context.core(), "a list of dead actors");
  return detail::ask(context.core(), detail::head_address, detail::ListActorDetails{.dead = true});
}

std::string actor_log(const Context& context, std::string_view name, std::string_view name_space) {
  detail::require_actor_services(context.core(), "an actor's log");
  return detail::ask(context.core(), detail::actor_logs_address,
                     detail::ReadActorLog{.log = {std::string{name_space}, std::string{name}}});
}

std::vector<TaskInfo> list_tasks(const Context& context) {
  return ask_every_node<detail::ListTasks>(context, detail::node_at);
}

std::vector<ObjectInfo> list_objects(const Context& context) {
  return ask_every_node<detail::ListObjects>(context, detail::store_at);
}

Allocations list_allocations(const Context& context) {
  return detail::ask(context.core(), detail::placement_address, detail::ListAllocations{});
}

void drain_node(const Context& context, NodeId node) {
  detail::ask(context.core(), detail::head_address, detail::DrainNode{.node = node});
}

}  // namespace troupe
