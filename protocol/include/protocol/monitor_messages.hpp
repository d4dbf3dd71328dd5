#pragma once

// How a cluster is watched: between processes, their node's inspector, and the monitor on node 1. An earlier
// release ignores all of these.

#include <troupe/runtime/monitoring_info.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/address.hpp"

namespace troupe::detail {

/// Answered at once by a head that has a monitor.
struct AskMonitoring {
  using Response = bool;
  Ticket ticket{};
};

// From a process to the monitor.

struct EndedCall {
  ObjectId id;
  std::string name;
  ObjectId actor;
  CallState state = CallState::Succeeded;
  Duration ago{};
  std::optional<Duration> ran;  ///< Nothing if it is its caller that reports it.
  std::string failure;
};
/// What has happened since the last one. Counters and histograms have only their increase.
struct Activity {
  Origin origin;
  int pid = 0;
  Address driver;
  std::vector<EndedCall> calls;
  std::vector<MetricSeries> metrics;
};

// Between a process and its node's inspector.

/// From a process that answers the two requests below.
struct ProcessStarted {
  Origin origin;
  int pid = 0;
};

/// An unfinished call, as its caller or its worker sees it.
struct OpenCall {
  ObjectId id;
  std::string name;
  ObjectId actor;
  CallState state = CallState::Queued;
  bool is_from_worker = false;
  Duration age{};  ///< Since it was made, or for a worker since it began to run.
  std::string obstacle;
  std::vector<ObjectId> awaited;  ///< The first few.
};
/// A caller counts the calls that it has not sent yet, and a worker those that it has.
struct ActorLoad {
  ObjectId actor;
  std::uint64_t queued = 0;
  std::uint64_t running = 0;
};
struct ProcessState {
  std::vector<ActorLoad> actors;
  std::vector<OpenCall> calls;
  std::uint64_t calls_left_out = 0;
  bool is_needed = false;  ///< A worker would stay if it were retired.
};
/// The process sends its Activity first.
struct InspectProcess {
  using Response = ProcessState;
  Ticket ticket{};
  bool with_calls = false;
};
struct ListFibers {
  using Response = std::vector<FiberSnapshot>;
  Ticket ticket{};
};

/// From an inspector to the monitor.
struct InspectorStarted {};

// To the head.

/// Answered once the actor has been told to stop.
struct RestartActor {
  using Response = bool;
  Ticket ticket{};
  ObjectId actor;
};

// Defined with the system actors, whose public types they carry.
struct ListActors;
struct ListTasks;
struct ListObjects;
struct ListAllocations;
struct InspectNode;
struct ReadStacks;
struct ReadNodeOutput;
struct InspectCluster;
struct ReadUsageHistory;
struct ReadMetrics;
struct ListActorRecords;
struct ListWorkerLeases;
struct ListDemand;
struct ExpectNodes;

}  // namespace troupe::detail
