#pragma once

// The questions behind <troupe/actors/monitoring.hpp> and the autoscaler.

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
  using Answer = NodeReport;
  Ticket ticket{};
  InspectionDepth depth = InspectionDepth::Usage;
};

// To the monitor, which passes them on to the node's inspector.

struct ReadStacks {
  using Answer = std::vector<ProcessStacks>;
  Ticket ticket{};
  NodeId node{};
  int pid = 0;
};
struct ReadNodeOutput {
  using Answer = std::string;
  Ticket ticket{};
  NodeId node{};
};

// To the monitor.

struct InspectCluster {
  using Answer = Inspection;
  Ticket ticket{};
  InspectionDepth depth = InspectionDepth::Usage;
};
struct ReadUsageHistory {
  using Answer = std::vector<UsageSample>;
  Ticket ticket{};
  UsageSubject subject = UsageSubject::Node;
  std::string id;
};
struct ReadMetrics {
  using Answer = std::vector<MetricSeries>;
  Ticket ticket{};
};

// To the head.

struct ListActorRecords {
  using Answer = std::vector<ActorRecord>;
  Ticket ticket{};
  bool with_dead = false;
};
/// The log of an actor that is not detached has this namespace, and the actor's id as its name.
inline constexpr std::string_view logs_by_id = "troupe.ids";

// To the placement actor.

struct ListWorkerLeases {
  using Answer = std::map<std::string, Resources>;  ///< By the id of each process.
  Ticket ticket{};
};
struct ListDemand {
  using Answer = DemandReport;
  Ticket ticket{};
};
struct ExpectNodes {
  using Answer = Nothing;
  Ticket ticket{};
  std::vector<ExpectedNodes> nodes;
};

}  // namespace troupe::detail
