#pragma once

// Leases on workers and GPUs, and placement groups.

#include <troupe/runtime/cluster_info.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/node_messages.hpp"

namespace troupe {
enum class GroupStrategy : std::uint8_t;
}

namespace troupe::detail {

// Leases: between a holder and the placement actor.

struct RequestLease {
  RequestId request{};
  PoolId pool{};  ///< None for an actor, whose lease is never recalled or lent.
  JobId job;
  std::string what;
  Demand demand;
  Duration warn_after{};
  bool detached = false;
};
struct WithdrawRequest {
  RequestId request{};
};
struct LeaseGranted {
  RequestId request{};
  LeaseId lease{};
  Address worker;
};
struct LeaseRefused {
  RequestId request{};
  Failure failure;
};
struct StillWaiting {
  RequestId request{};
  std::string why;
};
struct LeaseWanted {
  LeaseId lease{};
};
enum class WorkerDisposition : std::uint8_t { Reuse, Retire, Kill };
struct ReturnLease {
  LeaseId lease{};
  WorkerDisposition disposition = WorkerDisposition::Reuse;
};
/// From a worker whose tasks all wait, or have stopped waiting.
struct LeaseBlocked {
  LeaseId lease{};
  bool blocked = false;
  bool takes_work = false;  ///< If not, its CPUs go to another worker.
};
/// To a blocked worker that has a new holder. It reports again.
struct LeaseLent {};
struct ListPlacements {
  using Response = std::vector<PlacementDecision>;
  Ticket ticket{};
};

// Leases: between the placement actor, a node, its device owners and its workers.

struct GpuShare {
  std::uint32_t index = 0;  ///< Among the node's GPUs.
  std::int64_t amount = 0;
};
struct AssignWorker {
  LeaseId lease{};
  JobId job;
  std::string actor;  ///< Its class, to tag the worker's output.
  bool own_worker = false;
  bool detached = false;
  std::vector<GpuShare> gpus;
};
struct WorkerAssigned {
  LeaseId lease{};
  Address worker;
};
struct EndLease {
  LeaseId lease{};
  WorkerDisposition disposition = WorkerDisposition::Reuse;
};
struct LeaseEnded {
  LeaseId lease{};
  std::optional<Failure> failure;  ///< Why no worker could be assigned.
};
struct ClaimGpu {
  LeaseId lease{};
  std::int64_t amount = 0;
};
struct GpuGranted {
  LeaseId lease{};
  std::string uuid;
  std::optional<Failure> failure;
};
struct ReturnGpu {
  LeaseId lease{};
};
struct WorkerReady {
  std::optional<Failure> failure;
};
/// Exit once no other process depends on this one.
struct Retire {};
/// A retired worker stays, because it still owns objects or calls.
struct Lingering {};
struct ExitNow {};
/// From the launcher to its node.
struct WorkerExited {
  ProcessGone gone;
};

// Placement groups.

struct ReserveGroup {
  ObjectId group;
  JobId job;
  std::vector<Amounts> bundles;
  GroupStrategy strategy{};
  bool wait_for_nodes = false;
  Duration warn_after{};
};
struct GroupReserved {
  ObjectId group;
  std::vector<NodeId> nodes;
  std::optional<Failure> failure;
};
struct ReleaseGroup {
  ObjectId group;
};

}  // namespace troupe::detail
