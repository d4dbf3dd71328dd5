#pragma once

#include <functional>
#include <set>

#include "monitoring/call_history.hpp"
#include "monitoring/metric_store.hpp"
#include "monitoring/scatter_gather.hpp"
#include "monitoring/usage_history.hpp"

namespace troupe::detail {

/// The system actor on node 1 that keeps the cluster's history and metrics, and gathers what the nodes'
/// inspectors see. All that it keeps is in memory, and bounded.
class MonitorActor final : public Receiver {
 public:
  enum class Samples : bool { Never, Periodically };

  MonitorActor(Transport& transport, Clock& clock, Samples samples);

  void on_frame(const Frame& frame) override;
  void on_time() override;

  void on(Address from, const Activity& message);
  void on(Address from, const InspectorStarted& message);
  void on(Address from, const InspectCluster& message);
  void on(Address from, const ReadUsageHistory& message);
  void on(Address from, const ReadMetrics& message);
  void on(Address from, const ReadStacks& message);
  void on(Address from, const ReadNodeOutput& message);
  void on(Address from, const NodeGone& message);

 private:
  void inspect(InspectionDepth depth, std::function<void(const Inspection&)> done);
  template <class Request>
  void pass_on(Address from, const Request& request, Duration timeout);

  Transport& transport_;
  Clock& clock_;
  Watcher watcher_;
  ScatterGather gather_;
  std::set<NodeId> nodes_;  ///< Those with an inspector.
  CallHistory calls_;
  MetricStore metrics_;
  UsageHistory usage_;
  Time next_sample_ = never;
};

}  // namespace troupe::detail
