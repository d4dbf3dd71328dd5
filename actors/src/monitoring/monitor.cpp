#include "monitoring/monitor.hpp"

#include <algorithm>
#include <utility>

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration node_timeout = 3s;
constexpr Duration stack_timeout = 14s;
constexpr Duration shortest_sample_interval = 2s;
/// Measuring a process takes about 0.1 ms, so this keeps a node of many below 0.5% of a core.
constexpr Duration sample_interval_per_process = 25ms;

Inspection join_reports(std::vector<NodeReport> reports) {
  Inspection found{.calls = merge_open_calls(reports)};
  for (NodeReport& report : reports) {
    found.nodes.push_back(std::move(report.usage));
    for (ProcessReport& process : report.processes) {
      if (process.is_measured) found.processes.push_back(std::move(process.usage));
      found.calls_left_out += process.state.calls_left_out;
      for (const ActorLoad& load : process.state.actors) {
        ActorQueue& queue = found.queues[to_string(load.actor)];
        queue.queued += load.queued;
        queue.running += load.running;
      }
    }
  }
  std::size_t listed = 0;
  found.calls_left_out += std::erase_if(found.calls, [&](const CallInfo& call) {
    return call.state != CallState::Running && ++listed > longest_listing;
  });
  return found;
}

Duration sample_interval_for(const Inspection& inspection) {
  std::map<NodeId, int> counts;
  int most = 0;
  for (const ProcessUsage& process : inspection.processes) most = std::max(most, ++counts[process.node]);
  return std::max(shortest_sample_interval, most * sample_interval_per_process);
}

}  // namespace

MonitorActor::MonitorActor(Transport& transport, Clock& clock, Samples samples)
    : transport_{transport}, clock_{clock}, watcher_{transport}, gather_{transport, clock} {
  if (samples == Samples::Periodically) {
    next_sample_ = clock_.now() + shortest_sample_interval;
    clock_.wake_at(next_sample_);
  }
}

void MonitorActor::on_frame(const Frame& frame) {
  dispatch(MonitorInbox{}, frame, *this, gather_);
  for (const ProcessGone& gone : watcher_.deaths_in(frame)) metrics_.on_death(gone.process, clock_.now());
}

void MonitorActor::on_time() {
  gather_.on_time();
  if (next_sample_ == never || !clock_.reached(next_sample_)) return;
  next_sample_ = never;
  inspect(InspectionDepth::Usage, [this](const Inspection& found) {
    usage_.add(found, clock_.now());
    next_sample_ = clock_.now() + sample_interval_for(found);
    clock_.wake_at(next_sample_);
  });
}

void MonitorActor::on(Address from, const Activity& message) {
  watcher_.watch(from);
  calls_.add(from, message, clock_.now());
  if (const std::optional<std::string> warning = metrics_.add(from, message, clock_.now()))
    transport_.send(message.driver, Log::warning(*warning));
}

void MonitorActor::on(Address from, const InspectorStarted& /*message*/) { nodes_.insert(from.node); }

void MonitorActor::on(Address /*from*/, const NodeGone& message) {
  nodes_.erase(message.node);
  gather_.on_gone(inspector_at(message.node));
}

void MonitorActor::inspect(InspectionDepth depth, std::function<void(const Inspection&)> done) {
  std::vector<TypedAddress<InspectorInbox>> inspectors;
  std::ranges::transform(nodes_, std::back_inserter(inspectors), inspector_at);
  const auto finish = [this, inspectors, done = std::move(done)](const ScatterGather::Replies& replies) {
    std::vector<NodeReport> reports;
    for (const auto& [inspector, reply] : replies) reports.push_back(wire::decode<NodeReport>(reply.answer));
    Inspection found = join_reports(std::move(reports));
    for (const Address& inspector : inspectors) {
      if (!replies.contains(inspector) && nodes_.contains(inspector.node))
        found.silent_nodes.push_back(inspector.node);
    }
    done(found);
  };
  gather_.ask(inspectors, InspectNode{.depth = depth}, node_timeout, finish);
}

void MonitorActor::on(Address from, const InspectCluster& message) {
  inspect(message.depth, [this, from, message](Inspection found) {
    if (message.depth == InspectionDepth::Calls) {
      std::vector<CallInfo> ended = calls_.list(clock_.now());
      // A caller may not have had the answer yet. A failure may be that of an earlier try.
      std::set<std::string_view> succeeded;
      for (const CallInfo& call : ended) {
        if (call.state == CallState::Succeeded) succeeded.insert(call.id);
      }
      std::erase_if(found.calls,
                    [&](const CallInfo& call) { return call.pid == 0 && succeeded.contains(call.id); });
      std::ranges::move(ended, std::back_inserter(found.calls));
    }
    transport_.answer(from, message, found);
  });
}

void MonitorActor::on(Address from, const ReadUsageHistory& message) {
  transport_.answer(from, message, usage_.of(message.subject, message.id, clock_.now()));
}

void MonitorActor::on(Address from, const ReadMetrics& message) {
  transport_.answer(from, message, metrics_.list(clock_.now()));
}

template <class Request>
void MonitorActor::pass_on(Address from, const Request& request, Duration timeout) {
  const std::string node = "node " + troupe::to_string(request.node);
  if (!nodes_.contains(request.node)) {
    transport_.refuse(from, request.ticket,
                      {ErrorCode::NotFound, node + " is not alive, or runs an earlier release of Troupe"});
    return;
  }
  const auto answer = [this, from, node, ticket = request.ticket](const ScatterGather::Replies& replies) {
    Reply reply = replies.empty()
                      ? Reply{.failure = Failure{ErrorCode::Timeout, node + " did not answer in time"}}
                      : replies.begin()->second;
    reply.ticket = ticket;
    transport_.send(from, reply);
  };
  gather_.ask(std::vector{inspector_at(request.node)}, request, timeout, answer);
}

void MonitorActor::on(Address from, const ReadStacks& message) { pass_on(from, message, stack_timeout); }

void MonitorActor::on(Address from, const ReadNodeOutput& message) { pass_on(from, message, node_timeout); }

}  // namespace troupe::detail
