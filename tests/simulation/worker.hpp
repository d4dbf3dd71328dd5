#pragma once

#include <list>
#include <map>
#include <set>

#include "node/launcher.hpp"
#include "simulation/process.hpp"

namespace troupe::detail::simulation {

/// Stands for the Executor, which needs real threads: it speaks the same protocol, and runs Plans. One call
/// is on stage at a time, and leaves it to wait.
class Worker final : public Process {
 public:
  Worker(World& world, Node& node, const Launch& launch) : Process{world, node, launch.worker, launch.job} {}

  [[nodiscard]] bool is_worker() const override { return true; }
  [[nodiscard]] bool is_paused(Time now) const override;
  [[nodiscard]] std::vector<std::uint64_t> actors() const override;
  [[nodiscard]] bool is_busy() const override { return !actors_.empty() || Process::is_busy(); }

  void on(Address from, TakeLease message);
  void on(Address from, const LeaseLent& message);
  void on(Address from, RunCall message);
  void on(Address from, const CancelCall& message);
  void on(Address from, const StreamCredit& message);
  void on(Address from, HostActor message);
  void on(Address from, const DropActor& message);
  void on(Address /*from*/, const Retire& /*message*/) { retired_ = true; }
  void on(Address /*from*/, const ExitNow& /*message*/) { exit(); }

 private:
  struct Run {
    Address caller;
    RunCall call;
    Time arrived;
    std::vector<Input> inputs;
    bool started = false;
    bool announced = false;
    bool cancelled = false;

    [[nodiscard]] ObjectId id() const { return {caller, static_cast<std::uint64_t>(call.call)}; }
    [[nodiscard]] bool is_for(ObjectId actor) const { return call.actor && call.actor->actor == actor; }
  };
  struct Resident {
    Incarnation incarnation;
    std::uint64_t salt = 0;
    bool dropped = false;
    std::map<Address, CallId> last_calls;
  };
  using Runs = std::list<Run>;

  void on_welcome() override { send(node_at(node.id()), WorkerReady{}); }
  void on_message(const Frame& frame) override;
  void on_death(const ProcessGone& gone) override;
  void on_end() override {
    on_stage_ = nullptr;
    runs_.clear();
  }
  void on_quiet() override;
  [[nodiscard]] ObjectId running_call() const override {
    return on_stage_ != nullptr ? on_stage_->id() : ObjectId{};
  }
  void await_result(const std::function<bool()>& done) override;

  [[nodiscard]] bool has_waiting_tasks() const;
  [[nodiscard]] bool may_start_task() const;
  bool start_next();
  void decline_overdue();
  void report_waiting();
  void report_blocked(bool blocked);
  void take_stage(Run& run);
  void announce(Run& run);
  void stop(Run& run, bool force);
  void perform(Run& run);
  Payload compute(Run& run);
  ObjectRef start_child(const Plan& plan, const ObjectRef& handle);
  Payload yield_items(Run& run, const Plan& plan, std::uint64_t total);

  Runs runs_;
  Run* on_stage_ = nullptr;
  std::map<ObjectId, Resident> actors_;
  std::optional<TakeLease> lease_;
  std::set<std::pair<Address, LeaseId>> declined_;
  std::optional<bool> reported_blocked_;
  Time report_at_ = never;  ///< That its tasks all wait.
  bool retired_ = false;
  bool lingering_ = false;
};

}  // namespace troupe::detail::simulation
