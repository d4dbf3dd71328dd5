#pragma once

#include "cluster/autoscaler/plan.hpp"
#include "cluster/autoscaler/provider.hpp"

#include <chrono>
#include <map>
#include <string>
#include <vector>

namespace troupe::cli {

/// What the autoscaler remembers of its machines and of failures to start them. A new head's process rebuilds
/// it from the provider's list and the nodes' labels.
class Fleet {
 public:
  using Time = std::chrono::steady_clock::time_point;

  explicit Fleet(std::string cluster) : prefix_{std::move(cluster) + "-"} {}

  [[nodiscard]] std::string new_id(const NodeType& type) const;
  void on_started(const std::string& id, Time now);
  /// It counts until the provider no longer lists it.
  void on_removed(const std::string& id, Time now);
  bool forget_if_unlisted(const std::string& id);
  void on_drained(NodeId node, Time now);
  void on_listed(const std::vector<ListedMachine>& listed, Time now);
  /// Returns those that have just joined for the first time.
  std::vector<const detail::NodeLoad*> on_nodes(const std::vector<detail::NodeLoad>& nodes, Time now);

  /// Returns the pause, which doubles with each failure in a row. Failures within a pause count as one.
  Duration on_failure(const std::string& type, Time now);
  void on_success(const std::string& type) { failures_.erase(type); }

  [[nodiscard]] std::vector<MachineView> machines(Time now) const;
  [[nodiscard]] std::map<std::string, Duration> pauses(Time now) const;
  /// Empty for an id that is not this cluster's.
  [[nodiscard]] std::string type_of(const std::string& id) const;

 private:
  struct Machine {
    MachineView view;
    Time since;  ///< In its stage.
    std::optional<Time> idle_since;
    std::uint64_t last_lease = 0;
    bool is_listed = true;

    void enter(MachineView::Stage stage, Time now);
  };
  struct Failures {
    int count = 0;
    Time until;
  };

  /// Null if it is not this cluster's.
  Machine* find_or_add(const std::string& id, Time now);

  std::string prefix_;
  std::map<std::string, Machine> machines_;
  std::map<std::string, Failures> failures_;
};

}  // namespace troupe::cli
