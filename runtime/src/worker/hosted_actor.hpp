#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "durable/kept_state.hpp"
#include "durable/output_gate.hpp"
#include "worker/execution.hpp"

namespace troupe::detail {

/// What only a durable actor has.
struct Durability {
  KeptState members;
  OutputGate gate;
  bool takes_snapshots = false;  ///< Rather than store each call.
  bool has_unsaved_calls = true;
  /// Its changes were taken and not stored, so the next must have everything.
  bool has_lost_snapshot = false;
};

/// One incarnation of an actor, in its worker.
struct HostedActor {
  enum class Stage : std::uint8_t {
    Starting,
    Serving,
    Draining,  ///< No call starts, and the running ones finish.
    Stopping,  ///< Its stop hook runs, and the last of its state is stored.
    Leaving,   ///< Its destructor runs, and then its next incarnation may begin.
  };

  Incarnation incarnation;
  const Code* type = nullptr;
  const ActorTraits* traits = nullptr;
  std::unique_ptr<const SetUpActor> setup;
  std::unique_ptr<Durability> durable;
  Instance instance;

  int concurrency = 1;
  int admitted = 0;  ///< Calls that have left the mailbox and not ended.
  Executions mailbox;
  std::set<Address> callers;  ///< Only kept if it may have to notify them.

  Stage stage = Stage::Starting;
  bool has_started = false;
  bool has_served = false;
  bool dropped = false;  ///< It has no next incarnation.
  /// Why its memory is ahead of its stored state. It then starts again from that state.
  std::optional<std::string> rollback_cause;
  std::string last_warning;

  [[nodiscard]] bool stores_each_call() const { return durable && !durable->takes_snapshots; }
  [[nodiscard]] bool has_work_at_stop() const {
    return traits->on_stop || (durable && durable->takes_snapshots);
  }
};

/// Such as "actor 'shop/till'", or "actor 1.1025.3".
std::string title_of(const HostedActor& actor);

}  // namespace troupe::detail
