#pragma once

// Durable actors: between a worker, the state store on node 1, and callers.

#include <troupe/runtime/detail/backup_chunk.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/actor_messages.hpp"

namespace troupe::detail {

/// Keys, and what each holds. Nothing stands for an erased key.
using StateEntries = std::map<std::string, std::optional<std::string>>;

struct MemberChanges {
  std::optional<std::string> schema;  ///< Set if the member is new, or its type has changed.
  bool cleared = false;               ///< Before `entries` apply.
  bool discarded = false;
  StateEntries entries;
};

/// How a call ended. A retry is given this, and is not run.
struct Receipt {
  std::string result;
  std::optional<Failure> failure;
};

/// One commit. It is stored whole or not at all.
struct StateChanges {
  std::map<std::string, MemberChanges> members;
  std::map<ObjectId, Receipt> receipts;
  std::vector<ObjectId> settled_calls;  ///< Their callers have their answers, so their receipts can go.
};

/// Fails if the cluster cannot store state.
struct CheckStateStore {
  using Response = Nothing;
  Ticket ticket{};
};
/// Makes the sender the only writer of that state. The answer has each stored member's schema.
struct OpenState {
  using Response = std::map<std::string, std::string>;
  Ticket ticket{};
  ActorName actor;
  std::string type;
  Incarnation incarnation;
};
/// These two give the next part, in order, and an empty one at the end.
struct ReadEntries {
  using Response = StateEntries;
  Ticket ticket{};
  ActorName actor;
  std::string member;
  std::string after;
};
struct ReadReceipts {
  using Response = std::map<ObjectId, Receipt>;
  Ticket ticket{};
  ActorName actor;
  ObjectId after;
};
/// A chunk of an encoded StateChanges. The last is answered by StateCommitted.
struct CommitState {
  ActorName actor;
  Incarnation incarnation;
  std::string_view chunk;
  bool is_last = true;
};
struct StateCommitted {
  Incarnation incarnation;
  std::optional<Failure> failure;
};
/// From the head: an actor has that name, though it may not have started yet.
struct ClaimState {
  ActorName actor;
};
/// From the head: the actor has ended for good.
struct CloseState {
  ActorName actor;
  ObjectId id;
};

/// To a caller, which sends back those of its calls that have ended.
struct AskSettledCalls {
  ObjectId actor;
  std::vector<CallId> calls;
};
struct SettledCalls {
  ObjectId actor;
  std::vector<CallId> calls;
};

// For operators.

struct StoredState {
  ActorName actor;
  std::string type;
  bool in_use = false;
};
struct ListStates {
  using Response = std::vector<StoredState>;
  Ticket ticket{};
  ActorName from;  ///< The first name of interest.
};
struct EraseState {
  using Response = Nothing;
  Ticket ticket{};
  ActorName actor;
};
/// With a `backup` of 0 this begins one. It ends with its last chunk, or when its reader falls silent.
struct ReadBackup {
  using Response = BackupChunk;
  Ticket ticket{};
  std::uint64_t backup = 0;
  std::uint64_t offset = 0;
};

}  // namespace troupe::detail
