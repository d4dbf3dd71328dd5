#pragma once

#include <troupe/runtime/context.hpp>

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "core.hpp"
#include "durable/kept_state.hpp"
#include "fibers/coroutine_scope.hpp"
#include "protocol/status_page.hpp"
#include "worker/actor_timers.hpp"
#include "worker/call_outcome.hpp"

namespace troupe::detail {

/// What all of a worker's calls share.
struct WorkerState {
  Core& core;
  Context context;
  StatusPage& page;
  std::function<void()> on_actor_waits;
  std::shared_ptr<ActorTimers> timers = std::make_shared<ActorTimers>(core.loop);
  int timed_waits = 0;  ///< Tasks that are suspended with a timeout.
  bool holds_more_than_cpus = false;
  /// Under this lease, each task that was handed back and the input that it lacked. A caller built with an
  /// earlier release sends the same lost input again, and the task then waits here.
  std::set<std::pair<ObjectId, BlockId>> handed_back;
};

struct HostedActor;

/// One call in the worker that runs it, from its arrival to its answer.
class Execution final : public Invocation, public FiberCall {
 public:
  enum class Purpose : std::uint8_t {
    Call,   ///< Only this has a caller who waits.
    Start,  ///< An actor's constructor, the restoring of its state, and its start hook.
    Timer,
    Snapshot,
    Stop,
  };

  Execution(WorkerState& worker, Address caller, const Code& code, RunCall call, std::vector<Input> inputs);

  /// Runs the user's code, on a fiber. Entered and left with the lock.
  void run(Instance& instance);
  /// Sends the outcome to the caller, unless one has been sent already.
  void answer();
  /// The same, for sending later.
  std::optional<CallOutcome> take_answer();
  /// In place of an answer, for a task that did not begin because an input is lost: tells the caller so, and
  /// returns the task to it. False if this is no such task.
  /// TASK-3 (no idle hold): a task does not keep a GPU, memory or a custom resource while an input is
  /// rebuilt.
  bool hand_back();
  /// Answers now with a failure. The run, if it has begun, is asked to stop.
  void abort(Failure failure, bool force);
  void request_stop(bool force);
  void allow_items(std::uint64_t limit);
  void wake_fibers();

  /// For a durable actor's call: whether `run` ends by collecting the changes to the state.
  [[nodiscard]] bool saves_state() const;
  [[nodiscard]] const std::optional<Failure>& saving_failure() const;
  /// What a retry is to be told. Nothing if it may as well run again.
  [[nodiscard]] std::optional<Receipt> receipt() const;
  ChangedMembers take_changes();

  [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }
  /// Whether it is running, or waits only for other threads. `request_stop` cannot interrupt it then.
  [[nodiscard]] bool is_running() const;
  [[nodiscard]] const std::string& name() const { return code_.name; }
  [[nodiscard]] Address caller() const { return caller_; }
  [[nodiscard]] const RunCall& call() const { return call_; }
  [[nodiscard]] const WorkerState& worker() const { return worker_; }
  [[nodiscard]] const CoroutineScope* coroutines_if_any() const { return coroutines_.get(); }

  ObjectId id() const override { return {caller_, static_cast<std::uint64_t>(call_.call)}; }
  std::string title() const override;
  /// Unlike `id`, it is unique for a constructor too.
  [[nodiscard]] ObjectId listed_id() const { return purpose == Purpose::Start ? actor_id() : id(); }
  /// Empty for a task.
  [[nodiscard]] ObjectId actor_id() const;
  bool cancelled() const override { return cancelled_.load(std::memory_order_relaxed); }

  HostedActor* actor = nullptr;
  Purpose purpose = Purpose::Call;
  bool is_start_hook = false;
  TimerId timer;
  Time arrived;
  Time began;             ///< Set only if calls are recorded.
  Time deadline = never;  ///< Of its time limit, or for a task that is to be ended by force.

 private:
  View argument(std::size_t index) override;
  void emit(Encodable item) override;
  void finish(Encodable result) override;
  void join_coroutines() noexcept override;
  void on_suspend(bool on_time) override;
  void on_resume(bool on_time) override;
  void on_latch(bool waits) override {
    if (waits) {
      ++fibers_at_latches_;
    } else {
      --fibers_at_latches_;
    }
  }
  CoroutineScope& coroutines() override;
  void on_child() override { has_children_ = true; }

  View read_unless_lost(const ObjectRef& input);
  void announce_start();
  void stop_running();
  void record_end(const Failure* failure);
  View hand_back_unless_seen(const ObjectRef& input, BlockId lost);
  void start_actor();
  void collect_changes(Calls calls);
  void await_reader(const std::function<bool()>& has_room);
  void store_before_item();

  /// What a durable actor's call has done to its state.
  struct Effect {
    ChangedMembers changes;
    bool has_changed_state = false;
    std::optional<Failure> saving_failure;
  };

  WorkerState& worker_;
  Address caller_;
  const Code& code_;
  RunCall call_;
  std::vector<Input> inputs_;
  std::vector<std::shared_ptr<const void>> pins_;  ///< A string_view parameter points into its block.
  Fiber* fiber_ = nullptr;
  std::shared_ptr<CoroutineScope> coroutines_;  ///< Null until one awaits a future.
  std::size_t fibers_at_latches_ = 0;
  std::optional<Fetch> lost_input_;
  std::unique_ptr<Effect> effect_;
  Payload result_;
  std::optional<Failure> failure_;
  std::uint64_t yielded_ = 0;
  Time running_since_;
  std::atomic<bool> cancelled_ = false;
  bool running_ = false;
  bool announced_ = false;
  bool has_warned_of_reader_ = false;
  bool answered_ = false;
  bool has_children_ = false;
};

/// Executions move between these lists without being copied.
using Executions = std::list<Execution>;

}  // namespace troupe::detail
