#pragma once

// The requests behind <troupe/actors/monitoring.hpp> and the autoscaler.

#include <troupe/actors/detail/operations.hpp>
#include <troupe/actors/monitoring.hpp>

#include <map>
#include <string>
#include <vector>

#include "protocol/monitor_messages.hpp"
#include "protocol/rpc.hpp"

namespace troupe::detail {

// To an inspector.

struct ProcessReport {
  ProcessUsage usage;
  bool is_measured = true;  ///< Not a job's driver, which counts towards the job's own command.
  ProcessState state;
};
struct NodeReport {
  NodeUsage usage;
  std::vector<ProcessReport> processes;
};
struct InspectNode {
  using Response = NodeReport;
  Ticket ticket{};
  InspectionDepth depth = InspectionDepth::Usage;
};

// To the monitor, which passes them on to the node's inspector.

struct ReadStacks {
  using Response = std::vector<ProcessStacks>;
  Ticket ticket{};
  NodeId node{};
  int pid = 0;
};
struct ReadNodeOutput {
  using Response = std::string;
  Ticket ticket{};
  NodeId node{};
};

// To the monitor.

struct InspectCluster {
  using Response = Inspection;
  Ticket ticket{};
  InspectionDepth depth = InspectionDepth::Usage;
};
struct ReadUsageHistory {
  using Response = std::vector<UsageSample>;
  Ticket ticket{};
  UsageSubject subject = UsageSubject::Node;
  std::string id;
};
struct ReadMetrics {
  using Response = std::vector<MetricSeries>;
  Ticket ticket{};
};

// To the head.

struct ListActorRecords {
  using Response = std::vector<ActorRecord>;
  Ticket ticket{};
  bool with_dead = false;
};
/// The log of an actor that is not detached has this namespace, and the actor's id as its name.
inline constexpr std::string_view logs_by_id = "troupe.ids";

// To the placement actor.

struct ListWorkerLeases {
  using Response = std::map<std::string, Resources>;  ///< By the id of each process.
  Ticket ticket{};
};
struct ListDemand {
  using Response = DemandReport;
  Ticket ticket{};
};
struct ExpectNodes {
  using Response = Nothing;
  Ticket ticket{};
  std::vector<ExpectedNodes> nodes;
};

}  // namespace troupe::detail
