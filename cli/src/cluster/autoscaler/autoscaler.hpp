#pragma once

#include "cluster/autoscaler/fleet.hpp"
#include "cluster/json.hpp"

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace troupe::cli {

/// Once a second, on a thread of its own: takes a snapshot, has it planned, and carries the plan out. Its
/// destructor leaves the machines to the next head's process.
class Autoscaler {
 public:
  using Log = std::function<void(const std::string& line)>;

  /// `address` is the head's HOST:PORT. Throws InvalidArgument if the provider cannot be set up.
  Autoscaler(const Context& context, AutoscalerConfig config, std::string address,
             const ClusterAccess& cluster, Log log);

  /// These two are for the cluster's end. The first does not wait.
  void stop_scaling() { thread_.request_stop(); }
  void remove_all();

  /// The provider, the counts of each type, why it does no more, and its last decisions. Callable from any
  /// thread.
  [[nodiscard]] Json report() const;

 private:
  using Time = Fleet::Time;

  void run(const std::stop_token& stop);
  void scale(const std::stop_token& stop);
  void list_if_due();
  void greet(const NodeInfo& node);
  void start(const ScalingPlan::Start& start);
  void remove(const ScalingPlan::Removal& removal);
  /// Begins the type's pause, and returns a sentence that says so.
  std::string back_off(const std::string& type);
  void decide(std::string text);

  const Context& context_;
  AutoscalerConfig config_;
  std::string address_;
  Log log_;
  std::unique_ptr<Provider> provider_;
  Fleet fleet_;
  Time listed_at_;
  std::string list_failure_;
  std::map<std::string, Time> removal_retries_;

  mutable std::mutex mutex_;  ///< Guards the next three.
  std::vector<MachineView> machines_;
  std::vector<std::string> notes_;
  std::deque<std::pair<Time, std::string>> decisions_;  ///< Newest first.
  std::jthread thread_;
};

}  // namespace troupe::cli
