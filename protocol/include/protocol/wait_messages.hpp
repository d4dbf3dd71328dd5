#pragma once

// How a worker finds out what its waiting calls wait for, in search of a deadlock.

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/address.hpp"

namespace troupe::detail {

/// Something that can be waited for, and the process that knows about it.
struct WaitTarget {
  enum class Kind : std::uint8_t {
    Future,  ///< At its owner.
    Call,    ///< At its worker.
    Turn,    ///< Room for one more call at the actor `id`. With no process, the actor is still starting.
  };

  Kind kind = Kind::Future;
  ObjectId id;
  Address process;

  static WaitTarget future(ObjectId id) { return {Kind::Future, id, id.owner}; }
  auto operator<=>(const WaitTarget&) const = default;
};

struct WaitClause {
  std::uint32_t needed = 1;  ///< Of the targets.
  std::vector<WaitTarget> targets;
  Duration age = Duration::max();  ///< How long it has been waited for, if that can change.
};

/// The subject can end only when all its clauses are met.
struct WaitReport {
  WaitTarget subject;
  std::vector<WaitClause> clauses;
  std::string call;  ///< Such as "Shard.put on actor 'kv'". A Future has it only until its call is sent.
  bool is_running_method = false;
  Address driver;
};

struct AskWaits {
  std::uint64_t search = 0;
  std::vector<WaitTarget> subjects;
};
/// Leaves out the subjects that wait for nothing.
struct WaitsFound {
  std::uint64_t search = 0;
  std::vector<WaitReport> reports;
};

}  // namespace troupe::detail
