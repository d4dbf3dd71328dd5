#include "monitoring/open_calls.hpp"

#include <algorithm>

#include "caller/caller.hpp"

namespace troupe::detail {
namespace {

void describe_wait(Caller& caller, const Call& call, OpenCall& open) {
  if (call.worker) {
    open.obstacle = "its worker on node " + troupe::to_string(call.worker.node);
  } else if (!call.ready) {
    open.state = CallState::Waiting;
    for (const Input& input : call.spec.inputs) {
      if (input.future && !input.future->settled && open.awaited.size() < max_awaited_named)
        open.awaited.push_back(input.future->id);
    }
    if (open.awaited.empty()) open.obstacle = "its placement group";
  } else if (call.spec.demand) {
    open.obstacle = "a worker with " + to_string(call.spec.demand->need);
  } else if (const WaitTarget obstacle = caller.actors.obstacle_to(call); !obstacle.process) {
    open.obstacle = "its actor to start";
  } else {
    open.obstacle = "earlier calls to its actor";
  }
}

}  // namespace

void list_open_calls(Caller& caller, Time now, ProcessState& state) {
  const std::vector<const Call*> oldest = caller.calls.oldest(max_open_calls);
  state.calls_left_out += caller.calls.size() - oldest.size();
  for (const Call* call : oldest) {
    if (call->result->settled) continue;  // It has been cancelled.
    OpenCall& open =
        state.calls.emplace_back(OpenCall{call->result->id, call->spec.code->name, call->actor()});
    open.age = now - call->made;
    describe_wait(caller, *call, open);
  }
}

}  // namespace troupe::detail
