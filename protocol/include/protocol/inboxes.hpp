#pragma once

// Who takes which message. A system actor's address has its inbox in its type, so sending it anything else
// does not compile. Neither does a system actor that lacks a handler for a message of its inbox.

#include <cstdint>
#include <string>
#include <type_traits>

#include "protocol/actor_messages.hpp"
#include "protocol/call_messages.hpp"
#include "protocol/device_messages.hpp"
#include "protocol/direct_messages.hpp"
#include "protocol/directory_messages.hpp"
#include "protocol/job_messages.hpp"
#include "protocol/lease_messages.hpp"
#include "protocol/monitor_messages.hpp"
#include "protocol/node_messages.hpp"
#include "protocol/state_messages.hpp"
#include "protocol/store_messages.hpp"
#include "protocol/topic_messages.hpp"
#include "protocol/wait_messages.hpp"

namespace troupe::detail {

template <class... Messages>
struct Inbox {
  template <class Message>
  static constexpr bool takes = (std::is_same_v<Message, Messages> || ...);
};

using RouterInbox =
    Inbox<NodeReachable, NodeGone, LinkEnded, AwaitDirect, CloseDirect, HeadGrace, LeaveCluster>;

using HeadInbox =
    Inbox<Heartbeat, JoinNode, NodeUnreachable, DrainNode, StartJob, EndJob, JobCleared, DeclareActor,
          LaunchActor, FollowActor, ActorHosted, ReleaseActor, KillActor, FindActor, ListActors, LeaseGranted,
          LeaseRefused, StillWaiting, LimitActorMemory, WorkerOutOfMemory, ActorProgress, AskActorServices,
          DescribeActor, UpgradeActor, ClusterEnding, ListActorDetails, ActorSetUp, ActorStopped, StopRefused,
          AskMonitoring, ListActorRecords, RestartActor>;

using PlacementInbox =
    Inbox<RequestLease, WithdrawRequest, WorkerAssigned, ReturnLease, LeaseEnded, LeaseBlocked, ReserveGroup,
          ReleaseGroup, JoinNode, NodeGone, DrainNode, ListNodes, ListPlacements, ListAllocations, PreferGpu,
          ListWorkerLeases, ListDemand, ExpectNodes>;

using NodeInbox = Inbox<AssignWorker, EndLease, Watch, Log, LogPrinted, Heartbeat, GpuGranted,
                        ProcessConnected, ProcessDisconnected, WorkerReady, WorkerExited, Lingering,
                        JobStarted, JobEnded, BundleReady, NodeJoined, DrainNode, Reply, ListTasks,
                        LimitWorkerMemory, WorkerOutOfMemory, HeadGrace, ClusterLog, NameWorkerLog, FindGpu>;

using StoreInbox =
    Inbox<AllocateBlock, SealBlock, PinBlock, UnpinBlock, FreeBlock, AdoptBlock, FreeUnadopted, SpillBlock,
          ReadChunk, Chunk, OfferRelay, ReadFromRelay, RelayFailed, NodeGone, AskStoreStats, ListObjects>;

using BundleStoreInbox = Inbox<OfferFiles, PutFile, ReadFile, FileChunk, JobStarted, JobEnded, PrepareBundle>;

using DeviceOwnerInbox = Inbox<ClaimGpu, ReturnGpu, ReserveDeviceArray, MakeDeviceRoom, HoldDeviceArray,
                               ReleaseDeviceArray, DeviceArrayFreed, DeviceSpillFailed, AskDeviceStats>;

using StateInbox = Inbox<CheckStateStore, OpenState, ReadEntries, ReadReceipts, CommitState, ClaimState,
                         CloseState, ListStates, EraseState, ReadBackup>;

using TopicsInbox = Inbox<JoinTopic, LeaveTopic, Publish, PullTopic>;

using ActorLogsInbox = Inbox<AppendActorLog, ReadActorLog>;

using MonitorInbox = Inbox<Activity, InspectorStarted, InspectCluster, ReadUsageHistory, ReadMetrics,
                           ReadStacks, ReadNodeOutput, NodeGone, Reply>;

using InspectorInbox = Inbox<ProcessStarted, InspectNode, ReadStacks, ReadNodeOutput, Reply>;

/// What may be sent to a plain Address. That is a driver or a worker, or else whoever has asked for the
/// message by a request with a ticket, a Watch or a RequestLease.
using ProcessInbox =
    Inbox<Reply, Welcome, ProcessGone, NodeGone, Log, LogPrinted, Span, LeaseGranted, LeaseRefused,
          StillWaiting, LeaseWanted, LeaseLent, GroupReserved, ActorState, HostActor, DropActor, Retire,
          ExitNow, TakeLease, RunCall, CancelCall, StreamCredit, CallStarted, CallDone, CallMismatched,
          StreamItem, CallDeclined, WorkerIdle, Borrow, Borrowed, Release, Fetch, Fetched, CancelObject,
          Refused, WorkerOutOfMemory, ActorOutOfMemory, OfferDirect, AcceptDirect, EndDirect,
          PauseWithoutHead, ActorMoving, SetUpActor, StopActor, ActorLeft, ActorConcurrency, DescribeCode,
          StateCommitted, AskSettledCalls, SettledCalls, AskWaits, WaitsFound, SpillDeviceArray,
          InspectProcess, ListFibers>;

template <class ItsInbox>
struct TypedAddress : Address {};

ProcessInbox inbox_at(Address address);
template <class ItsInbox>
ItsInbox inbox_at(TypedAddress<ItsInbox> address);

template <class To, class Message>
concept Takes = decltype(inbox_at(To{}))::template takes<Message>;

inline constexpr TypedAddress<HeadInbox> head_address{{head_node, Slot::Head}};
inline constexpr TypedAddress<PlacementInbox> placement_address{{head_node, Slot::Placement}};
inline constexpr TypedAddress<StateInbox> state_address{{head_node, Slot::State}};
inline constexpr TypedAddress<TopicsInbox> topics_address{{head_node, Slot::Topics}};
inline constexpr TypedAddress<ActorLogsInbox> actor_logs_address{{head_node, Slot::ActorLogs}};
inline constexpr TypedAddress<MonitorInbox> monitor_address{{head_node, Slot::Monitor}};

constexpr bool is_in_head(Address address) { return address == head_address || address == placement_address; }

constexpr TypedAddress<RouterInbox> router_at(NodeId node) { return {{node, Slot::Router}}; }
constexpr TypedAddress<NodeInbox> node_at(NodeId node) { return {{node, Slot::Node}}; }
constexpr TypedAddress<StoreInbox> store_at(NodeId node) { return {{node, Slot::Store}}; }
constexpr TypedAddress<BundleStoreInbox> bundle_store_at(NodeId node) { return {{node, Slot::BundleStore}}; }
constexpr TypedAddress<InspectorInbox> inspector_at(NodeId node) { return {{node, Slot::Inspector}}; }
constexpr TypedAddress<DeviceOwnerInbox> device_owner_at(NodeId node, std::uint32_t gpu) {
  return {{node, Slot{static_cast<std::uint32_t>(Slot::FirstDeviceOwner) + gpu}}};
}

/// Where a process accepts rings from its neighbours, in its node's folder of sockets.
inline std::string process_endpoint(const std::string& folder, Address process) {
  return folder + "/" + process_id(process);
}

/// Where a producer hands out the descriptors of its device arrays. A reader connects, and sends an array's
/// serial.
inline std::string array_endpoint(const std::string& folder, Address producer) {
  return process_endpoint(folder, producer) + ".gpu";
}

/// Where a process waits for its node to pass it a direct connection to `peer`.
inline std::string direct_endpoint(const std::string& folder, Address process, Address peer) {
  return process_endpoint(folder, process) + "-" + process_id(peer);
}

}  // namespace troupe::detail
