#include "worker/running_calls.hpp"

#include "monitoring/open_calls.hpp"

namespace troupe::detail {
namespace {

OpenCall open_call_of(const Execution& call, CallState state) {
  return {call.listed_id(), call.name(), call.actor_id(), state, true};
}

std::vector<ObjectId> futures_awaited_by(const Execution& call) {
  std::vector<ObjectId> awaited;
  for (const ObjectWait* wait : call.object_waits) {
    for (const ObjectRef& object : wait->objects) {
      if (awaited.size() == max_awaited_named) return awaited;
      if (!object->settled) awaited.push_back(object->id);
    }
  }
  if (const CoroutineScope* coroutines = call.coroutines_if_any()) {
    for (const auto& [id, coroutine] : coroutines->suspended()) {
      if (awaited.size() == max_awaited_named) break;
      awaited.push_back(coroutine.awaited);
    }
  }
  return awaited;
}

OpenCall describe_started(const Execution& call, Time now) {
  OpenCall open = open_call_of(call, call.is_running() ? CallState::Running : CallState::Waiting);
  if (call.began != Time{}) open.age = now - call.began;
  if (call.is_running()) return open;
  open.awaited = futures_awaited_by(call);
  if (open.awaited.empty())
    open.obstacle = call.call().stream ? "a sleep, or its stream's reader" : "a sleep";
  return open;
}

}  // namespace

void list_running_calls(const Executions& started, HostedActors& actors, const InspectProcess& request,
                        Time now, ProcessState& state) {
  for (const auto& [id, actor] : actors.all()) {
    if (actor.admitted > 0 || !actor.mailbox.empty())
      state.actors.push_back({id, actor.mailbox.size(), static_cast<std::uint64_t>(actor.admitted)});
  }
  if (!request.with_calls) return;
  std::size_t room = max_open_calls;
  for (const Execution& call : started) {
    if (room == 0 && !call.is_running()) continue;
    room -= std::min<std::size_t>(room, 1);
    state.calls.push_back(describe_started(call, now));
  }
  room = max_open_calls;
  for (const auto& [id, actor] : actors.all()) {
    for (auto call = actor.mailbox.begin(); call != actor.mailbox.end() && room > 0; ++call, --room) {
      state.calls.emplace_back(open_call_of(*call, CallState::Queued)).obstacle =
          "its turn at " + title_of(actor);
    }
  }
}

}  // namespace troupe::detail
