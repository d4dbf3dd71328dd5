#pragma once

// What processes say to each other: calls, and the objects that they share.

#include <troupe/runtime/error.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/address.hpp"
#include "protocol/demand.hpp"

namespace troupe::detail {

/// An Error as a value. For a registered exception, `message` goes on after a zero byte with its encoded
/// members, where an earlier release does not look.
struct Failure {
  ErrorCode code = ErrorCode::Internal;
  std::string message;

  static Failure of(const Error& error) { return {error.code(), error.what()}; }
  [[noreturn]] void raise() const { Error{code, message}.raise(); }
  [[nodiscard]] Failure without_exception() const { return {code, message.substr(0, message.find('\0'))}; }
};

/// A large value in a node's store.
struct Block {
  BlockId id;
  NodeId node{};
  std::uint64_t size = 0;
};

/// An encoded value. The sender keeps `references` alive until the receiver releases them.
struct SentValue {
  std::string bytes;
  std::optional<Block> block;
  std::vector<ObjectId> references;
};

struct SentArgument {
  SentValue value;
  std::optional<ObjectId> source;  ///< For a block: the object to ask for again if the block is lost.
};

/// Names a registered function in a way that holds across builds.
struct CodeId {
  std::uint64_t name_hash = 0;
  std::uint64_t signature_hash = 0;
};

/// One incarnation of an actor. Each restart has the next number.
struct Incarnation {
  ObjectId actor;
  std::uint32_t number = 0;

  auto operator<=>(const Incarnation&) const = default;
};

struct StreamRange {
  std::uint64_t first = 0;  ///< Items before this one were delivered by an earlier run.
  std::uint64_t limit = 0;  ///< The producer waits before this one.
  bool pick = false;        ///< Rebuild item `first` alone, as the call's result.
};

// Caller to worker.

/// Sent before the first call on a lease.
struct TakeLease {
  LeaseId lease{};
  Demand demand;
};
struct RunCall {
  CallId call{};
  CodeId code;
  std::vector<SentArgument> arguments;
  LeaseId lease{};  ///< None for a method, or for a task that a worker runs for itself.
  std::optional<Incarnation> actor;
  std::optional<Duration> time_limit;
  std::optional<StreamRange> stream;
  bool at_most_once = false;  ///< Send CallStarted first.
};
struct CancelCall {
  CallId call{};
  bool force = false;
};
struct StreamCredit {
  CallId call{};
  std::uint64_t limit = 0;
};

// Worker to caller.

/// Sent for a task that may run only once, and for any task when it first waits.
struct CallStarted {
  CallId call{};
};
struct CallDone {
  CallId call{};
  SentValue value;
  std::optional<Failure> failure;
};
/// The worker's build lacks the function (no signature), or has it with other types.
struct CallMismatched {
  CallId call{};
  std::string program;
  std::optional<std::string> signature;
};
struct StreamItem {
  CallId call{};
  SentValue value;
};
/// Returns a task that has been queued in this worker for too long without starting. The caller sends no more
/// on that lease until WorkerIdle or CallDone.
struct CallDeclined {
  CallId call{};
};
/// A caller sends no more once this many of its tasks wait in a worker.
inline constexpr int max_waiting_tasks = 4096;
/// The worker has nothing to run, although `waiting` of this lease's calls are unfinished.
struct WorkerIdle {
  LeaseId lease{};
  std::uint32_t waiting = 0;
};

// Between the holders of an object.

struct Borrow {
  ObjectId object;
};
struct Borrowed {
  ObjectId object;
};
struct Release {
  ObjectId object;
};
struct Fetch {
  ObjectId object;
  std::optional<BlockId> lost;  ///< A block that the borrower could not read.
};
struct Fetched {
  ObjectId object;
  SentValue value;
  std::optional<Failure> failure;
};
struct CancelObject {
  ObjectId object;
  bool force = false;
};

}  // namespace troupe::detail
