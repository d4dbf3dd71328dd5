#pragma once

// The autoscaler's decisions, as a pure function of a snapshot.
//
// SCALE-1 (bounded): a plan never takes a type past its `max`, and drains no node that its `min` needs.
// SCALE-2 (drained first): a machine with a live node is never removed, and only an idle node is drained.
// SCALE-3 (asked once): a request that a starting machine will meet starts no other.

#include <troupe/actors/detail/operations.hpp>

#include "cluster/autoscaler/config.hpp"

#include <map>
#include <string>
#include <vector>

namespace troupe::cli {

struct MachineView {
  enum class Stage : std::uint8_t {
    Starting,  ///< Its node has not joined yet.
    Serving,
    Draining,
    Lost,      ///< Its node has died, and may join again.
    Left,      ///< Its node has been drained, and has gone.
    Removing,  ///< Its provider has been told, and may still have it.
  };

  std::string id;
  std::string type;
  Stage stage = Stage::Starting;
  Duration time_in_stage{};
  bool has_ended = false;  ///< As its provider sees it.
  std::string detail;      ///< What its provider says of it.
  NodeId node{};
  std::optional<Duration> idle_for;  ///< Nothing while it holds work or results.
  bool has_lasted = false;           ///< Its node has served for a minute, or until it was drained.
};

struct ScalingSnapshot {
  std::vector<MachineView> machines;  ///< Those that are starting, in the order in which they were started.
  detail::DemandReport demand;
  std::map<std::string, Duration> pauses;  ///< The time for which each type may not be started.
};

struct ScalingPlan {
  struct Start {
    std::string type;
    std::string why;
  };
  struct Drain {
    NodeId node{};
    std::string why;
  };
  struct Removal {
    std::string machine;
    std::string why;
    bool is_failure = false;  ///< Its node never came, or did not last.
  };

  std::vector<Start> starts;
  std::vector<Drain> drains;
  std::vector<Removal> removals;
  std::vector<std::string> notes;  ///< Why it does no more.
};

/// A request must have waited this long. Most that wait less are about to get a worker.
inline constexpr Duration min_wait_to_grow = std::chrono::seconds{1};

[[nodiscard]] ScalingPlan plan_scaling(const AutoscalerConfig& config, const ScalingSnapshot& snapshot);

/// What a node of this type has, its machine's name aside.
[[nodiscard]] Labels labels_of(const NodeType& type);

}  // namespace troupe::cli
