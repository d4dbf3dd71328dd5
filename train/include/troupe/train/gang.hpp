#pragma once

#include <troupe/datasets/dataset.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>
#include <troupe/train/config.hpp>
#include <troupe/train/member.hpp>

#include <any>
#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace troupe::train {

namespace detail {

inline constexpr std::string_view gang_actor_name = "troupe.train.Rank";

template <class Result, class Argument>
std::decay_t<Argument> argument_of(Result (*function)(Member&, Argument));

template <auto Function>
using GangArgument = decltype(argument_of(Function));

template <auto Function>
using GangResult =
    std::decay_t<std::invoke_result_t<decltype(Function), Member&, const GangArgument<Function>&>>;

/// The actor behind one rank.
class GangActor {
 public:
  struct Opening;
  struct Assignment;

  explicit GangActor(Context& context);
  GangActor(const GangActor&) = delete;
  GangActor& operator=(const GangActor&) = delete;
  ~GangActor();

  NodeId node();
  bool sees(const std::string& file);
  /// Returns the device's name, and this rank's introduction to the others.
  std::pair<std::string, std::string> open(const Opening& opening);
  void connect(const std::vector<std::string>& introductions, const Assignment& assignment);
  /// Runs while the gang function is in `Member::should_stop`.
  void ask_to_stop();

  template <auto Function, class Argument>
  void run(Yield<Metrics>& reports, const Argument& argument) {
    run_as_member(reports, [&](Member& member) {
      if constexpr (std::is_void_v<GangResult<Function>>) {
        Function(member, argument);
      } else {
        result_ = Function(member, argument);
      }
    });
  }
  template <auto Function>
  GangResult<Function> take_result() {
    return std::any_cast<GangResult<Function>>(std::exchange(result_, {}));
  }

 private:
  struct Connection;

  void run_as_member(Yield<Metrics>& reports, const std::function<void(Member&)>& body);

  Context& context_;
  std::unique_ptr<Connection> connection_;
  std::any result_;
};

}  // namespace detail

/// Registers a gang function: `Result function(Member&, const Argument&)`. Argument is serialisable, and so
/// is Result unless it is void.
template <auto Function>
void add_gang_function(Registry& code, std::string_view name) {
  auto actor = code.add_actor<detail::GangActor>(detail::gang_actor_name);
  actor.template add<&detail::GangActor::run<Function, detail::GangArgument<Function>>>(name);
  if constexpr (!std::is_void_v<detail::GangResult<Function>>) {
    actor.template add<&detail::GangActor::take_result<Function>>(std::string{name} + ".result");
  }
}

struct GangOptions {
  /// The number of ranks, from 1 to 4,096.
  std::size_t workers = 1;
  /// `Cuda` gives each rank a GPU. `Auto` does so if it can, and otherwise uses the CPU.
  DeviceChoice device = DeviceChoice::Cpu;
  /// The longest that a rank waits for another that is alive. A dead one is noticed at once.
  std::chrono::milliseconds timeout = std::chrono::minutes{30};
  /// Each rank's GPU, or none to take any. This machine's are numbered as `troupe doctor` lists them, and
  /// those of other nodes follow in the order of the nodes.
  std::vector<std::size_t> gpus;

  /// For `Member::batches`. Each is split equally among the ranks, unless it is named in `whole`.
  std::map<std::string, datasets::Dataset> datasets;
  /// The names of the `datasets` that every rank reads in full, instead of getting a share.
  std::set<std::string> whole;

  /// A folder for `Member::save` and `restore`, which every rank must see. If it holds a checkpoint, the
  /// split datasets go on from there.
  std::filesystem::path checkpoints;
  /// How many of the newest checkpoints a save keeps. At least 1.
  std::size_t keep_checkpoints = 3;

  /// Asked many times a second during a run, on the caller's thread. Once it returns true, so does
  /// `Member::should_stop`.
  std::function<bool()> stop_requested;

  /// The part of its GPU that each rank reserves, so that gangs can share them. Below 1, it needs `gpus`.
  double gpu_share = 1;
};

/// One actor for each rank, spread over the cluster's nodes, each with a Device and a Collective that joins
/// them. CPU ranks reserve no CPU, and divide their machine's cores. The actors end with the gang. For one
/// thread at a time.
class Gang {
 public:
  using OnReport = std::function<void(const Metrics&)>;

  /// Waits until every rank is ready. Needs `train::add_to`.
  Gang(const Context& context, const GangOptions& options);
  Gang(const Gang&) = delete;
  Gang& operator=(const Gang&) = delete;
  ~Gang();

  /// The node of each rank, in rank order.
  [[nodiscard]] const std::vector<NodeId>& nodes() const { return nodes_; }
  /// The name of rank 0's device.
  [[nodiscard]] const std::string& device_name() const { return device_name_; }

  /// Runs a registered gang function on every rank, and waits for all. `on_report` runs on this thread.
  /// If a rank fails or dies, this throws that first cause, naming the rank, and the gang cannot run again.
  template <auto Function>
  void run(const detail::GangArgument<Function>& argument, const OnReport& on_report = {}) {
    constexpr auto method = &detail::GangActor::run<Function, detail::GangArgument<Function>>;
    std::vector<Stream<Metrics>> runs;
    runs.reserve(ranks_.size());
    for (const auto& rank : ranks_) runs.push_back(rank.template call<method>(argument));
    follow(runs, on_report);
  }

  /// The same, for a function that returns a value: gives each rank's.
  template <auto Function>
  std::vector<detail::GangResult<Function>> call(const detail::GangArgument<Function>& argument,
                                                 const OnReport& on_report = {}) {
    run<Function>(argument, on_report);
    std::vector<Future<detail::GangResult<Function>>> results;
    results.reserve(ranks_.size());
    for (const auto& rank : ranks_)
      results.push_back(rank.template call<&detail::GangActor::take_result<Function>>());
    return get_all(results);
  }

 private:
  void spawn_ranks(const Context& context, const GangOptions& options, bool on_gpus);
  void connect_ranks(const Context& context, const GangOptions& options, DeviceChoice device,
                     const detail::GangActor::Assignment& assignment);
  void follow(std::vector<Stream<Metrics>>& runs, const OnReport& on_report);
  void end_ranks() noexcept;

  std::vector<Actor<detail::GangActor>> ranks_;
  std::vector<NodeId> nodes_;
  std::string device_name_;
  std::function<bool()> stop_requested_;
};

struct RestartOptions {
  std::size_t max_restarts = 3;
  /// Gets a sentence about each restart and its cause. By default it is a warning in the driver's log.
  std::function<void(const std::string&)> on_restart;
};

/// Starts a gang and calls `attempt` with it. If a worker, a node or a GPU is lost, does both again on the
/// nodes that are left, so the gang's function should begin with `Member::restore`. Any other failure is
/// thrown at once, as a loss is when no restart is left or a stop has been requested.
void with_restarts(const Context& context, const GangOptions& gang, const RestartOptions& restarts,
                   const std::function<void(Gang&)>& attempt);

}  // namespace troupe::train
