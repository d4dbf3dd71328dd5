#include "caller/call_waits.hpp"

#include "caller/caller.hpp"

namespace troupe::detail {

std::optional<WaitReport> waits_of_future(Caller& caller, const WaitTarget& subject) {
  WaitReport report{.subject = subject};
  const auto add = [&](const WaitTarget& target) { report.clauses.push_back({.targets = {target}}); };
  const Call* call = caller.calls.find(CallId{subject.id.serial});
  if (call == nullptr) {
    const auto continuation = caller.continuations.find(subject.id);
    if (continuation != caller.continuations.end()) add(WaitTarget::future(continuation->second));
  } else if (call->result->settled) {
    return std::nullopt;
  } else if (call->worker) {
    add({WaitTarget::Kind::Call, subject.id, call->worker});
  } else if (!call->ready) {
    for (const Input& input : call->spec.inputs) {
      if (input.future && !input.future->settled) add(WaitTarget::future(input.future->id));
    }
  } else if (!call->spec.demand) {
    add(caller.actors.obstacle_to(*call));
  }
  if (call != nullptr && !call->worker) report.call = call->spec.code->name;
  if (report.clauses.empty()) return std::nullopt;
  return report;
}

}  // namespace troupe::detail
