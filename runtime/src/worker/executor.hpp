#pragma once

#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "core.hpp"
#include "worker/activation.hpp"

namespace troupe::detail {

struct HostedActor {
  Incarnation incarnation;
  Instance instance;
  int concurrency = 1;
  int admitted = 0;  ///< Calls that have left the mailbox and not ended.
  bool dropped = false;
  Activations mailbox;
};

/// The serving side of a worker. One thread runs every call, each on a fiber, in this order: calls that
/// can go on, actors' calls, the worker's own newest task while others wait for it, tasks from outside.
class Executor final : private Duties {
 public:
  /// `on_exit` gets the exit status, with the lock. In a worker that is a process, it does not return.
  Executor(const std::shared_ptr<Core>& core, StatusPage& page, std::function<void(int)> on_exit);

  /// Runs the set-up functions, then serves until the worker is told to end. If `on_exit` returns, so does
  /// this, once the calls under way have ended and the actors are destroyed.
  void serve();

  void on(Address from, TakeLease message);
  void on(Address from, RunCall message);
  void on(Address from, const CancelCall& message);
  void on(Address from, const StreamCredit& message);
  void on(Address from, const LeaseLent& message);
  void on(Address from, HostActor message);
  void on(Address from, const DropActor& message);
  void on(Address from, const Retire& message);
  void on(Address from, const ExitNow& message);

 private:
  void on_frame(const Frame& frame) override;
  void on_time() override;
  void on_death(const ProcessGone& gone) override;
  void on_fiber_work() override { core_.pump.changed(); }
  void on_disconnected() override { exit(1); }

  void set_up();
  bool run_one();
  void start(Activations& list);
  void run(Activations::iterator activation);
  void idle();
  void report_waiting();
  void report_blocked(bool blocked);
  [[nodiscard]] bool has_work();
  [[nodiscard]] bool may_start_task() const;
  [[nodiscard]] bool may_run_child();
  [[nodiscard]] bool may_serve_actors() const;
  [[nodiscard]] Time serving_deadline() const;
  void pause_if_overdue();
  void let_driver_catch_up();
  [[nodiscard]] bool is_needed() const;
  void exit(int status);
  void wind_up();

  void admit(HostedActor& actor);
  void end_if_done(HostedActor& actor);
  void enforce_deadline(Activation& activation);
  /// Calls `visit(list, position)` for every activation. It may erase that one.
  template <class Visit>
  void for_each_activation(Visit visit);
  void discard(Activations& list, Activations::iterator activation);

  Core& core_;
  Workplace place_;
  std::function<void(int)> on_exit_;
  Activations tasks_;
  Activations methods_;
  Activations started_;
  std::unordered_map<ObjectId, HostedActor> actors_;
  std::size_t started_tasks_ = 0;

  std::optional<TakeLease> lease_;
  std::set<std::pair<Address, LeaseId>> declined_;
  std::optional<bool> reported_blocked_;  ///< Unknown once the lease has been lent.
  bool waiting_reported_ = false;
  bool retired_ = false;
  bool lingering_ = false;
  bool told_to_exit_ = false;
  bool exited_ = false;
};

}  // namespace troupe::detail
