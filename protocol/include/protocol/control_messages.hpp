#pragma once

// What processes and system actors say to each other. A message with a `ticket` is answered by a Reply
// that holds its `Answer`.

#include <troupe/runtime/cluster_info.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/call_messages.hpp"

namespace troupe {
enum class GroupStrategy : std::uint8_t;
}

namespace troupe::detail {

inline constexpr std::uint32_t protocol_version = 1;

struct Nothing {};

// Defined with the system actors, whose public types they carry.
struct ListActors;
struct ListTasks;
struct ListObjects;
struct ListAllocations;

struct Reply {
  Ticket ticket{};
  std::optional<Failure> failure;
  std::string answer;
};

// Connecting to a node.

/// A process's first message to its node. Its form is the same in every protocol version.
struct Hello {
  std::uint32_t version = protocol_version;
  Address self;  ///< Empty for a driver, which is given one.
};
/// Also tells a driver why its node is leaving the cluster.
struct Refused {
  std::string why;
};

/// What every process of a job is told.
struct JobSettings {
  Settings settings;
  bool timeline = false;
  Duration warn_after{};
};
struct Welcome {
  Address self;
  JobId job;
  JobSettings settings;
  std::string folder;      ///< Holds the sockets of this node's processes.
  std::string arena_path;  ///< Opens the store's shared memory.
  std::uint64_t arena_bytes = 0;
  bool locality = true;
  std::vector<std::string> gpus;
  bool needs_bundle = false;  ///< Other nodes cannot see this machine's programs.
};
/// From the switchboard to its node.
struct ProcessConnected {
  Address process;
};
struct ProcessDisconnected {
  Address process;
};

// Deaths.

/// To a process's node, which answers with ProcessGone when it ends, or at once if it has.
struct Watch {
  Address process;
};
struct ProcessGone {
  Address process;
  ObjectId culprit;  ///< The call that was running.
  std::string report;
  bool with_node = false;
};
/// Reaches every actor and process.
struct NodeGone {
  NodeId node{};
  std::string why;
};

// The memory monitor.

/// A lower limit is taken for a mistake of units.
inline constexpr std::uint64_t smallest_memory_limit = std::uint64_t{1} << 20U;

/// To a worker's node. It replaces the worker's limit; 0 is none.
struct LimitWorkerMemory {
  Address worker;
  std::uint64_t bytes = 0;
};
/// To the head, before LaunchActor.
struct LimitActorMemory {
  ObjectId actor;
  std::uint64_t bytes = 0;
};
/// Precedes the WorkerExited and each ProcessGone of a worker that the monitor has stopped.
struct WorkerOutOfMemory {
  Address worker;
  bool crowded = false;  ///< Other tasks held memory too, so a later run may fit.
};
/// To followers, before the ActorState that tells of the end of the actor's worker.
struct ActorOutOfMemory {
  ObjectId actor;
};

// Membership.

struct JoinNode {
  NodeInfo info;
  std::string endpoint;
  bool visitor = false;
};
struct NodeReachable {
  NodeId node{};
  std::string endpoint;
};
struct NodeUnreachable {
  NodeId node{};
};
/// The head sends it back.
struct Heartbeat {
  Time sent;
};
struct ListNodes {
  using Answer = std::vector<NodeInfo>;
  Ticket ticket{};
};
/// To a node, once work can be placed on it.
struct NodeJoined {};
/// To a node that has joined, and to its switchboard: how long to wait for a silent head. A head of the first
/// release sends none.
struct HeadGrace {
  Duration time{};
};
/// To a node's own switchboard, which tells its programs and the other nodes why, and ends the node.
struct LeaveCluster {
  std::string why;
};
/// Passed on from the head to the placement actor, and from there to the node.
struct DrainNode {
  using Answer = Nothing;
  Ticket ticket{};
  NodeId node{};
};

// Between two switchboards that have agreed in the handshake to resume their link. Offsets count the bytes of
// all the frames that one has sent the other, but for these three and heartbeats.

/// The first frame of each connection. The frames after it are those from `offset` on.
struct LinkStart {
  std::uint64_t number = 0;  ///< Of this connection among the sender's. It sends on the latest alone.
  std::uint64_t offset = 0;
};

struct LinkAck {
  std::uint64_t received = 0;
};

/// The sender has given the receiver up, so a new connection would not help.
struct LinkEnded {
  std::string why;
};

// Jobs.

struct BundleFile {
  std::string path;  ///< Within the bundle.
  std::string hash;
  std::uint64_t size = 0;
  bool runs = false;
};
struct Bundle {
  std::vector<BundleFile> files;  ///< The executable is first. None on an embedded cluster.
  std::string start_in;           ///< Within the bundle, if it has a working folder.
};
/// How to start a job's executable again.
struct Program {
  std::string path;  ///< Valid on the driver's machine.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::string folder;
  std::vector<std::string> prefix;
  Bundle bundle;
};
struct StartJob {
  using Answer = Nothing;
  Ticket ticket{};
  Program program;
  JobSettings settings;
};
/// Answered when the job's workers have ended and their output has been sent.
struct EndJob {
  using Answer = Nothing;
  Ticket ticket{};
};
struct JobStarted {
  JobId job;
  Program program;
  JobSettings settings;
};
struct JobEnded {
  JobId job;
  bool has_detached_actors = false;
};
struct JobCleared {
  JobId job;
};
struct Log {
  std::vector<LogRecord> records;
  Address worker;  ///< If this is a worker's output, which is read only as fast as LogPrinted comes back.

  static Log warning(std::string text) {
    return {.records = {{.source = "troupe", .text = std::move(text)}}};
  }
};
/// From the head to node 1: a line for the cluster's own log, about something that outlives programs.
struct ClusterLog {
  std::string text;
};
struct LogPrinted {
  Address worker;
};
struct Span {
  std::string name;
  int pid = 0;
  Time start;
  Time end;
};

// Bundles: between drivers, nodes and depots.

struct OfferFiles {
  using Answer = std::vector<BundleFile>;  ///< Those that the depot lacks.
  Ticket ticket{};
  std::vector<BundleFile> files;
};
struct PutFile {
  using Answer = Nothing;
  Ticket ticket{};
  BundleFile file;
  std::uint64_t offset = 0;
  std::string_view bytes;
};
struct ReadFile {
  BundleFile file;
  std::uint64_t offset = 0;
};
struct FilePiece {
  BundleFile file;
  std::uint64_t offset = 0;
  std::string_view bytes;
  std::optional<Failure> failure;
};
struct PrepareBundle {
  JobId job;
};
struct BundleReady {
  JobId job;
  std::string folder;
  std::optional<Failure> failure;
};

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
enum class WorkerFate : std::uint8_t { Reuse, Retire, Kill };
struct ReturnLease {
  LeaseId lease{};
  WorkerFate fate = WorkerFate::Reuse;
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
  using Answer = std::vector<PlacementDecision>;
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
  WorkerFate fate = WorkerFate::Reuse;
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

// Actors: between a process and the head.

struct ActorSpec {
  std::string type;
  CodeId constructor;
  JobId job;
  std::string name;
  std::string name_space;
  bool detached = false;
  Demand demand;
  int restarts = 0;
  int concurrency = 1;
  bool shared_worker = false;
};
struct NamedActor {
  ObjectId actor;  ///< Empty if there is none.
  std::string type;
  bool created = false;
};
/// With a name, the head makes the id and answers.
struct DeclareActor {
  using Answer = NamedActor;
  Ticket ticket{};
  ObjectId actor;
  ActorSpec spec;
};
struct FindActor {
  using Answer = NamedActor;
  Ticket ticket{};
  std::string name;
  std::string name_space;
};
/// Follows DeclareActor once the constructor's arguments are there.
struct LaunchActor {
  ObjectId actor;
  std::vector<SentArgument> arguments;
  std::optional<Failure> failure;
};
struct KillActor {
  using Answer = Nothing;
  Ticket ticket{};
  ObjectId actor;
};
struct ReleaseActor {
  ObjectId actor;
};
struct FollowActor {
  ObjectId actor;
  bool follow = true;
};
/// To followers. With a worker, it serves; with neither that nor `dead`, it is being restarted.
struct ActorState {
  Incarnation incarnation;
  Address worker;
  std::optional<Failure> cause;  ///< Of the last incarnation's end.
  bool dead = false;
};

// Actors: between the head and a worker.

/// Precedes a lease's first HostActor. A worker that is not told pauses. See ACTOR-1.
struct PauseWithoutHead {
  bool pauses = true;
};
struct HostActor {
  Incarnation incarnation;
  CodeId constructor;
  std::vector<SentArgument> arguments;
  int concurrency = 1;
};
struct ActorHosted {
  Incarnation incarnation;
  std::optional<Failure> failure;
};
/// Of a restarted actor: once before ActorHosted, and again when it has served its first call. A worker of
/// the first release sends neither. See ACTOR-3.
struct ActorProgress {
  Incarnation incarnation;
  bool has_served = false;
};
struct DropActor {
  ObjectId actor;
};

// The block store.

struct BlockPlace {
  std::uint64_t offset = 0;  ///< In the arena.
  std::string file;          ///< In place of the offset, for a block on disk.
};
/// The block stays where it is until SealBlock.
struct AllocateBlock {
  using Answer = BlockPlace;
  Ticket ticket{};
  BlockId block;
  std::uint64_t size = 0;
  Address owner;  ///< The block goes when this process does.
};
struct SealBlock {
  BlockId block;
};
/// Fails with ObjectLost if no copy is left.
struct PinBlock {
  using Answer = BlockPlace;
  Ticket ticket{};
  Block block;
};
struct UnpinBlock {
  BlockId block;
};
struct FreeBlock {
  BlockId block;
};
/// From the owner of a block that a worker wrote, once the worker's answer has told it of the block.
struct AdoptBlock {
  BlockId block;
};

/// From an owner that has had the last of a dead worker's answers: what it has not adopted, it never will.
struct FreeUnadopted {
  Address writer;
};

struct SpillBlock {
  BlockId block;
};
struct ReadChunk {
  BlockId block;
  std::uint64_t offset = 0;
};
/// Empty if the block is gone.
struct Chunk {
  BlockId block;
  std::uint64_t offset = 0;
  std::string_view bytes;
};
/// From a store that starts to read a large block, to the block's own store: others may read it from here.
struct OfferRelay {
  BlockId block;
};

/// An answer to OfferRelay. The block's own store then ignores the reader's ReadChunk, until a RelayFailed.
struct ReadFromRelay {
  BlockId block;
  NodeId relay{};
};

struct RelayFailed {
  BlockId block;
};

struct AskStoreStats {
  using Answer = StoreStats;
  Ticket ticket{};
};

}  // namespace troupe::detail
