#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <set>
#include <utility>

#include "core.hpp"
#include "worker/caller_builds.hpp"
#include "worker/deadlock_search.hpp"
#include "worker/hosted_actors.hpp"

namespace troupe::detail {

/// What an Executor needs of the process or thread that it runs in. Called with the lock.
class WorkerHost {
 public:
  virtual ~WorkerHost() = default;
  /// In a worker that is a process, this does not return.
  virtual void exit(int status) = 0;
  /// Stops all of the worker's threads for as long as `is_overdue`, so that a long call and an actor's own
  /// threads pause too. See ACTOR-1.
  virtual void pause_while(const std::function<bool()>& is_overdue) = 0;
};

/// The stages of a worker's life. It may skip some, and never goes back.
enum class Lifecycle : std::uint8_t {
  Starting,  ///< Its set-up functions have not finished.
  Serving,
  Retiring,   ///< It gets no new lease, and ends once nothing depends on it.
  Lingering,  ///< It has told its node that it stays only as the owner of objects or calls.
  Stopping,   ///< Its job has ended, and only its actors' stop hooks and destructors still run.
  Exited,
};

/// The serving side of a worker, as a state machine. Messages and time change its state, and `step` does the
/// next thing. It has no thread and never waits; only the calls that it runs do.
///
/// One thread runs every call, each on a fiber, in this order: calls that
/// can go on, actors' calls, the worker's own newest task while others wait for it, tasks from outside.
class Executor final : public ProcessRole {
 public:
  Executor(const std::shared_ptr<Core>& core, StatusPage& page, WorkerHost& host);

  /// Runs the set-up functions. Called without the lock, which all else needs.
  void set_up();
  /// Runs one call until it ends or waits, or else tells others that it is idle. False if it was idle.
  bool step();
  /// After an idle step, the next is due when `has_step`, or at `next_step_time`.
  [[nodiscard]] bool has_step();
  [[nodiscard]] Time next_step_time() const { return report_waiting_at_; }
  /// For a worker that has exited and is still there: ends its calls and destroys its actors.
  void wind_up();

  [[nodiscard]] Lifecycle lifecycle() const { return lifecycle_; }
  /// Whether it has work, or holds something for another process.
  [[nodiscard]] bool is_needed() const;

  void on(Address from, TakeLease message);
  void on(Address from, RunCall message);
  void on(Address from, const CancelCall& message);
  void on(Address from, const StreamCredit& message);
  void on(Address from, const LeaseLent& message);
  void on(Address from, const PauseWithoutHead& message);
  void on(Address from, const Retire& message);
  void on(Address from, const ExitNow& message);

 private:
  void on_frame(const Frame& frame) override;
  void on_time() override;
  void on_death(const ProcessGone& gone) override;
  void on_fiber_work() override { core_.loop.changed(); }
  void on_disconnected() override { exit(1); }
  void report_waits(const std::vector<WaitTarget>& subjects, std::vector<WaitReport>& reports) override {
    deadlocks_.report_waits(subjects, reports);
  }
  void inspect(const InspectProcess& request, ProcessState& state) override;

  void advance_to(Lifecycle stage) { lifecycle_ = std::max(lifecycle_, stage); }
  bool run_one();
  void start(Executions& list);
  void run(Executions::iterator execution);
  void handle_idle();
  [[nodiscard]] bool may_exit() const;
  [[nodiscard]] bool must_linger() const;
  [[nodiscard]] bool must_ask_for_tasks() const;
  [[nodiscard]] bool must_report_waiting() const;
  void report_waiting();
  void report_blocked(bool blocked);
  [[nodiscard]] bool has_work();
  [[nodiscard]] bool may_start_task() const;
  [[nodiscard]] bool may_run_child();
  [[nodiscard]] bool may_serve_actors() const;
  [[nodiscard]] Time serving_deadline() const;
  void pause_if_overdue();
  [[nodiscard]] bool is_held_up_by_driver() const;
  void exit(int status);

  void enforce_deadline(Execution& execution);
  /// Calls `visit(list, position)` for every execution. It may erase that one.
  template <class Visit>
  void for_each_execution(Visit visit);
  void discard(Executions& list, Executions::iterator execution);

  Core& core_;
  WorkerState worker_;
  WorkerHost& host_;
  Lifecycle lifecycle_ = Lifecycle::Starting;
  Executions tasks_;
  Executions methods_;
  Executions started_;
  HostedActors actors_{worker_, methods_, started_};
  CallerBuilds builds_{core_};
  DeadlockSearch deadlocks_{core_, actors_, started_};
  std::size_t started_tasks_ = 0;
  bool pauses_without_head_ = true;

  std::optional<TakeLease> lease_;
  std::set<std::pair<Address, LeaseId>> declined_;
  std::optional<bool> reported_blocked_;  ///< Unknown once the lease has been lent.
  bool waiting_reported_ = false;
  Time report_waiting_at_ = never;
};

/// Steps an executor on the calling thread until it exits. If its host's `exit` returns, so does this, once
/// the calls under way have ended and the actors are destroyed.
void serve(Core& core, Executor& executor);

}  // namespace troupe::detail
