#pragma once

#include <troupe/runtime/error.hpp>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "protocol/inboxes.hpp"
#include "protocol/wire.hpp"

namespace troupe::detail {

enum class Kind : std::uint32_t {};

template <class... Messages>
struct Numbered {
  template <class Message>
  static constexpr Kind kind() {
    static_assert((std::is_same_v<Message, Messages> || ...), "add the message to the Protocol list");
    constexpr std::array same{std::is_same_v<Message, Messages>...};
    std::uint32_t index = 0;
    while (!same.at(index)) ++index;
    return Kind{index};
  }
};

/// A message's kind on the wire is its index in this list, so names can change but the order cannot. Hello
/// and Refused never move. Any other change needs a new protocol_version, except for appending a kind that an
/// older peer may ignore.
using Protocol = Numbered<
    Hello, Refused, Welcome, Reply, ProcessConnected, ProcessDisconnected, Watch, ProcessGone, NodeGone,
    JoinNode, NodeReachable, NodeUnreachable, Heartbeat, ListNodes, NodeJoined, DrainNode, ListActors,
    ListTasks, ListObjects, ListAllocations, OfferFiles, PutFile, ReadFile, FileChunk, PrepareBundle,
    BundleReady, StartJob, EndJob, JobStarted, JobEnded, JobCleared, Log, LogPrinted, Span, RequestLease,
    WithdrawRequest, LeaseGranted, LeaseRefused, StillWaiting, LeaseWanted, ReturnLease, LeaseBlocked,
    LeaseLent, ListPlacements, AssignWorker, WorkerAssigned, EndLease, LeaseEnded, ClaimGpu, GpuGranted,
    ReturnGpu, WorkerReady, Retire, Lingering, ExitNow, WorkerExited, ReserveGroup, GroupReserved,
    ReleaseGroup, DeclareActor, FindActor, LaunchActor, KillActor, ReleaseActor, FollowActor, ActorState,
    HostActor, ActorHosted, DropActor, AllocateBlock, SealBlock, PinBlock, UnpinBlock, FreeBlock, ReadChunk,
    Chunk, AskStoreStats, TakeLease, RunCall, CancelCall, StreamCredit, CallStarted, CallDone, CallMismatched,
    StreamItem, CallDeclined, WorkerIdle, Borrow, Borrowed, Release, Fetch, Fetched, CancelObject, AdoptBlock,
    FreeUnadopted, SpillBlock, LinkStart, LinkAck, LinkEnded, OfferRelay, ReadFromRelay, RelayFailed,
    LimitWorkerMemory, LimitActorMemory, WorkerOutOfMemory, ActorOutOfMemory, OfferDirect, AcceptDirect,
    DirectMark, EndDirect, AwaitDirect, CloseDirect, HeadGrace, LeaveCluster, PauseWithoutHead, ActorProgress,
    ClusterLog, AskActorServices, DescribeActor, UpgradeActor, ClusterEnding, ActorMoving, ListActorDetails,
    SetUpActor, ActorSetUp, StopActor, ActorStopped, StopRefused, ActorLeft, ActorConcurrency, DescribeCode,
    NameWorkerLog, AppendActorLog, ReadActorLog, CheckStateStore, OpenState, ReadEntries, ReadReceipts,
    CommitState, StateCommitted, CloseState, AskSettledCalls, SettledCalls, ListStates, EraseState,
    ReadBackup, JoinTopic, LeaveTopic, Publish, PullTopic, AskWaits, WaitsFound, PreferGpu, FindGpu,
    ReserveDeviceArray, MakeDeviceRoom, HoldDeviceArray, ReleaseDeviceArray, DeviceArrayFreed,
    DeviceSpillFailed, AskDeviceStats, SpillDeviceArray, ClaimState, AskMonitoring, Activity, ProcessStarted,
    InspectProcess, ListFibers, InspectorStarted, RestartActor, InspectNode, ReadStacks, ReadNodeOutput,
    InspectCluster, ReadUsageHistory, ReadMetrics, ListActorRecords, ListWorkerLeases, ListDemand,
    ExpectNodes>;

template <class Message>
inline constexpr Kind kind_of = Protocol::kind<Message>();

/// One message in transit. `body` points into the receiver's buffer.
struct Frame {
  Address from;
  Address to;
  Kind kind{};
  std::string_view body;
};

inline constexpr std::size_t largest_frame = std::size_t{256} << 20U;

/// How many bytes of a stream `frame` takes.
std::size_t size_of(const Frame& frame);
void append_frame(std::string& stream, const Frame& frame);

/// Takes the first frame off `stream`, or returns nothing if it is not all there yet.
/// Throws LimitExceeded as soon as a header declares more than `limit` bytes.
std::optional<Frame> take_frame(std::string_view& stream, std::size_t limit = largest_frame);

/// If `frame` holds one of `Messages`, passes it to `receiver.on(from, message)` and returns true.
template <class... Messages, class Receiver>
bool dispatch(const Frame& frame, Receiver& receiver) {
  return ((frame.kind == kind_of<Messages> &&
           (receiver.on(frame.from, wire::decode<Messages>(frame.body)), true)) ||
          ...);
}

/// Passes a message to the first of the receivers that has a handler for it. One of them must.
template <class Message, class First, class... Others>
void hand_to_first(Address from, Message message, First& first, Others&... others) {
  if constexpr (requires { first.on(from, std::move(message)); }) {
    first.on(from, std::move(message));
  } else {
    static_assert(sizeof...(Others) > 0, "a message of the inbox has no handler");
    hand_to_first(from, std::move(message), others...);
  }
}

/// The same as the `dispatch` above, for a whole inbox, which several receivers may share.
template <class... Messages, class... Receivers>
bool dispatch(Inbox<Messages...> /*inbox*/, const Frame& frame, Receivers&... receivers) {
  return ((frame.kind == kind_of<Messages> &&
           (hand_to_first(frame.from, wire::decode<Messages>(frame.body), receivers...), true)) ||
          ...);
}

template <class... Messages>
bool is_any_of(const Frame& frame) {
  return ((frame.kind == kind_of<Messages>) || ...);
}

}  // namespace troupe::detail
