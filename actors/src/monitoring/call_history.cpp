#include "monitoring/call_history.hpp"

#include <algorithm>
#include <tuple>
#include <unordered_map>

namespace troupe::detail {
namespace {

std::string id_or_nothing(ObjectId id) { return id ? to_string(id) : ""; }

/// One call, as its caller and its worker report it.
struct CallViews {
  const OpenCall* at_caller = nullptr;
  const OpenCall* at_worker = nullptr;
  const ProcessUsage* process = nullptr;  ///< Its worker, or else its caller.

  [[nodiscard]] const OpenCall& best() const { return at_worker != nullptr ? *at_worker : *at_caller; }
};

using CallViewsById = std::unordered_map<ObjectId, CallViews>;

std::string obstacle_of(const OpenCall& call, const CallViewsById& all) {
  std::string text = call.obstacle;
  for (const ObjectId awaited : call.awaited) {
    const auto found = all.find(awaited);
    text += text.empty() ? "" : ", ";
    text += (found != all.end() ? found->second.best().name : "a future") + " (" + to_string(awaited) + ")";
  }
  return text;
}

CallInfo info_of(const CallViews& views, const CallViewsById& all) {
  const OpenCall& call = views.best();
  CallInfo info{to_string(call.id), call.name, call.state, views.process->origin, id_or_nothing(call.actor)};
  info.age = views.at_caller != nullptr ? std::max(views.at_caller->age, call.age) : call.age;
  info.waits_for = obstacle_of(call, all);
  if (views.at_worker == nullptr) return info;
  info.node = views.process->node;
  info.pid = views.process->pid;
  if (call.age > Duration::zero()) info.ran = call.age;
  return info;
}

}  // namespace

void CallHistory::add(Address process, const Activity& activity, Time now) {
  for (const EndedCall& call : activity.calls) {
    CallInfo info{to_string(call.id), call.name, call.state, activity.origin, id_or_nothing(call.actor)};
    info.ran = call.ran;
    info.failure = call.failure;
    if (call.ran) {
      info.node = process.node;
      info.pid = activity.pid;
    }
    std::deque<Entry>& history = call.state == CallState::Failed ? failures_ : others_;
    history.push_back({std::move(info), now - call.ago});
  }
  while (failures_.size() > max_failures) failures_.pop_front();
  while (others_.size() > max_others) others_.pop_front();
}

std::vector<CallInfo> CallHistory::list(Time now) const {
  std::vector<CallInfo> calls;
  for (const std::deque<Entry>* entries : {&failures_, &others_}) {
    for (const Entry& entry : *entries) calls.emplace_back(entry.call).age = now - entry.ended;
  }
  std::ranges::sort(calls, {}, [](const CallInfo& call) { return std::tie(call.age, call.id); });
  return calls;
}

std::vector<CallInfo> merge_open_calls(std::span<const NodeReport> nodes) {
  CallViewsById all;
  for (const NodeReport& node : nodes) {
    for (const ProcessReport& process : node.processes) {
      for (const OpenCall& call : process.state.calls) {
        CallViews& views = all[call.id];
        if (call.is_from_worker) {
          views.at_worker = &call;
        } else {
          views.at_caller = &call;
        }
        if (call.is_from_worker || views.process == nullptr) views.process = &process.usage;
      }
    }
  }
  std::vector<CallInfo> calls;
  for (const auto& [id, views] : all) calls.push_back(info_of(views, all));
  std::ranges::sort(calls, std::greater{}, &CallInfo::age);
  return calls;
}

}  // namespace troupe::detail
