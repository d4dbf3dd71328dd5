#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/compute/device.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>
#include <troupe/train/config.hpp>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace troupe::train {

/// Named numbers, such as {{"step", 3}, {"loss", 2.5}}.
using Metrics = std::map<std::string, double>;

/// What a gang function gets on each rank. It is valid until the function returns.
class Member {
 public:
  Member(Context& context, compute::Device& device, compute::Collective& collective, Yield<Metrics>& reports)
      : context_{context}, device_{device}, collective_{collective}, reports_{reports} {}

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] compute::Device& device() const { return device_; }
  [[nodiscard]] compute::Collective& collective() const { return collective_; }
  [[nodiscard]] compute::Rank rank() const { return collective_.rank(); }
  [[nodiscard]] compute::WorldSize world() const { return collective_.world(); }

  /// On rank 0, sends metrics to the caller of `Gang::run`, and waits if it is far behind. On other ranks
  /// it does nothing, so that all can run the same code.
  void report(const Metrics& metrics) const {
    if (rank().value == 0) reports_(metrics);
  }

 private:
  Context& context_;
  compute::Device& device_;
  compute::Collective& collective_;
  Yield<Metrics>& reports_;
};

namespace detail {

inline constexpr std::string_view gang_actor_name = "troupe.train.Rank";

/// The actor behind one rank.
class GangActor {
 public:
  struct Opening;

  explicit GangActor(Context& context);
  GangActor(const GangActor&) = delete;
  GangActor& operator=(const GangActor&) = delete;
  ~GangActor();

  NodeId node();
  /// Returns the device's name, and this rank's introduction to the others.
  std::pair<std::string, std::string> open(const Opening& opening);
  void connect(const std::vector<std::string>& introductions);

  template <auto Function, class Argument>
  void run(Yield<Metrics>& reports, const Argument& argument) {
    run_as_member(reports, [&](Member& member) { Function(member, argument); });
  }

 private:
  struct Connection;

  void run_as_member(Yield<Metrics>& reports, const std::function<void(Member&)>& body);

  Context& context_;
  std::unique_ptr<Connection> connection_;
};

template <class Argument>
std::decay_t<Argument> argument_of(void (*function)(Member&, Argument));

template <auto Function>
using GangArgument = decltype(argument_of(Function));

}  // namespace detail

/// Registers a gang function: `void function(Member&, const Argument&)`, with a serialisable Argument.
template <auto Function>
void add_gang_function(Registry& code, std::string_view name) {
  code.add_actor<detail::GangActor>(detail::gang_actor_name)
      .template add<&detail::GangActor::run<Function, detail::GangArgument<Function>>>(name);
}

struct GangOptions {
  std::size_t workers = 1;
  DeviceChoice device = DeviceChoice::Cpu;
  /// The longest that a rank waits for another that is alive. A dead one is noticed at once.
  std::chrono::milliseconds timeout = std::chrono::minutes{30};
};

/// One actor for each rank, spread over the cluster's nodes, each with a Device and a Collective that joins
/// them. CPU ranks reserve no CPU, and divide their machine's cores. The actors end with the gang.
class Gang {
 public:
  /// Waits until every rank is ready. Needs `train::add_to`.
  Gang(const Context& context, const GangOptions& options);
  Gang(const Gang&) = delete;
  Gang& operator=(const Gang&) = delete;
  ~Gang();

  /// By rank.
  [[nodiscard]] const std::vector<NodeId>& nodes() const { return nodes_; }
  /// Rank 0's.
  [[nodiscard]] const std::string& device_name() const { return device_name_; }

  /// Runs a registered gang function on every rank, and waits for all. `on_report` runs on this thread.
  /// If a rank fails or dies, this throws that first cause, naming the rank, and the gang cannot run again.
  template <auto Function>
  void run(const detail::GangArgument<Function>& argument,
           const std::function<void(const Metrics&)>& on_report = {}) {
    constexpr auto method = &detail::GangActor::run<Function, detail::GangArgument<Function>>;
    std::vector<Stream<Metrics>> runs;
    runs.reserve(ranks_.size());
    for (const auto& rank : ranks_) runs.push_back(rank.template call<method>(argument));
    follow(runs, on_report);
  }

 private:
  void follow(std::vector<Stream<Metrics>>& runs, const std::function<void(const Metrics&)>& on_report);
  void end_ranks() noexcept;

  std::vector<Actor<detail::GangActor>> ranks_;
  std::vector<NodeId> nodes_;
  std::string device_name_;
};

}  // namespace troupe::train
