#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "caller/object.hpp"
#include "hosting/code_table.hpp"
#include "protocol/demand.hpp"

namespace troupe::detail {

/// What was asked for: enough to run a call, or to run it again.
struct CallSpec {
  const Code* code = nullptr;
  std::vector<Input> inputs;
  std::shared_ptr<const Demand> demand;  ///< Null for a method.
  ObjectRef target;                      ///< The actor of a method, or the placement group of a task.
  int retries = 0;
  bool locality = false;
  std::uint32_t stream_window = 0;
  std::optional<Duration> time_limit;
  std::optional<std::uint64_t> pick;  ///< Rebuild this one item of a stream.
  std::uint64_t memory_limit = 0;     ///< 0 for none.
};

/// A stored result's lineage: how to compute the result again if it is lost. It keeps small inputs and those
/// that have no recipe of their own, and lets the others be freed.
struct Recipe {
  struct Ancestor {
    std::size_t input = 0;
    std::weak_ptr<Object> object;
    std::shared_ptr<const Recipe> recipe;
  };

  CallSpec spec;
  std::vector<Ancestor> ancestors;
  std::size_t depth = 1;
  std::uint64_t kept_bytes = 0;  ///< Along the heaviest line of descent.
};

/// The recipe for what `spec` makes, or null if it may not or need not be kept.
std::shared_ptr<const Recipe> recipe_for(const CallSpec& spec);

struct Call;

/// Sends calls to the workers that run them.
class Submitter {
 public:
  virtual ~Submitter() = default;
  /// The call's inputs are all there.
  virtual void on_ready(Call& call) = 0;
  /// The call is about to be forgotten, wherever it is.
  virtual void on_ended(const Call& call) = 0;
};

/// An unfinished call. A cancelled one stays until its worker has answered.
struct Call {
  CallSpec spec;
  ObjectRef result;
  Submitter* submitter = nullptr;
  ObjectId parent;  ///< The call that made this one.
  Address worker;   ///< Set while a worker has it.
  LeaseId lease{};
  PoolId pool{};
  Time made;
  int crashes = 0;
  bool answered = false;  ///< Its worker has put it in the history.
  bool ready = false;
  bool started = false;   ///< The worker has said CallStarted.
  bool isolated = false;  ///< It was waiting in a worker that crashed, and now gets one of its own.

  [[nodiscard]] CallId id() const { return CallId{result->id.serial}; }
  /// Empty for a task.
  [[nodiscard]] ObjectId actor() const { return spec.demand || !spec.target ? ObjectId{} : spec.target->id; }
};

}  // namespace troupe::detail
