#pragma once

#include <troupe/runtime/detail/signature.hpp>

#include <unistd.h>

#include <atomic>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <unordered_map>

#include "caller/caller.hpp"
#include "fibers/fibers.hpp"
#include "hosting/code_table.hpp"
#include "hosting/core_access.hpp"
#include "hosting/driver.hpp"
#include "store_client.hpp"
#include "transport/links.hpp"
#include "transport/pump.hpp"

namespace troupe::detail {

/// What a process does besides calling: a driver's duties or a worker's. Called with the lock.
class Duties : public Receiver {
 public:
  virtual void on_death(const ProcessGone& /*gone*/) {}
  /// The fibers have something to run.
  virtual void on_fiber_work() = 0;
  virtual void on_disconnected() {}
};

/// One process's membership of a cluster: the caller's logic, joined to real links, threads and fibers.
/// Members are guarded by the pump's lock unless they are const or say otherwise.
class Core final : public ObjectHome, private Pump::Logic {
 public:
  Core(CodeTable code, Admission admission, CallLimit limit = {});

  /// The core that an object belongs to. Throws InvalidArgument for null.
  static Core& of(const ObjectRef& object);

  /// Whether this is a fork's copy, which has none of the threads, and must leave the cluster alone. Needs no
  /// lock.
  [[nodiscard]] bool is_inherited() const { return process_ != getpid(); }

  /// Starts receiving. `duties` must last until `close`.
  void start(Duties& duties);
  /// Fails all that is unfinished. Needs the lock.
  void disconnect(const std::string& why);
  /// Stops the background thread and lets go of the links. Called without the lock, after `disconnect`.
  void close();
  void check_connected() const;
  [[nodiscard]] const std::optional<Failure>& disconnection() const { return disconnected_; }

  /// A program that has lost its cluster joins again with a new core, to which its first one passes new
  /// calls. The first keeps them all, because a thread may still be inside any. These need no lock; only one
  /// thread may call `hand_over`.
  void hand_over(std::shared_ptr<Core> successor);
  [[nodiscard]] Core& latest() const { return *latest_.load(std::memory_order_acquire); }

  /// Returns once a new call may be made. Throws Disconnected, or LimitExceeded if the limit says so.
  /// Continuations are always let in, because the calls that fill the queue may be waiting for them.
  void admit_call();
  void refuse_calls();
  /// Refuses new calls, and waits for the unfinished ones and their continuations. False if some are left.
  bool drain(Time deadline);

  /// Waits until `done` or the deadline. On a fiber it suspends, to be woken by one of `wakers` or by
  /// Fibers::wake. Throws Disconnected, Cancelled in a cancelled task, and LimitExceeded in one continuation
  /// too many.
  bool wait(const std::function<bool()>& done, Time deadline, std::span<const ObjectRef> wakers = {});
  /// Runs `job` on a fiber, with the lock.
  void post(std::function<void()> job);
  /// Keeps replies flowing while a thread makes many calls without waiting for any.
  void count_call();
  /// The task that is making a call, if one is.
  [[nodiscard]] ObjectId parent() const;

  /// Sends a question and blocks the thread, not just the fiber, for its answer.
  template <class Question, Takes<Question> To>
  typename Question::Answer ask(To to, const Question& question, Time deadline = never) {
    return wire::decode<typename Question::Answer>(
        ask_encoded(to, kind_of<Question>, wire::encode(question), deadline));
  }
  std::string ask_encoded(Address to, Kind kind, std::string question, Time deadline);

  /// Sends a warning or a span to the job's driver.
  /// REPORT-1 (bounded): a worker's thread blocks while the driver is about 256 KiB behind. For a warning it
  /// does so here, and for spans between calls, unless a time limit is running.
  void report(Log warning);
  void report(const Span& span);
  [[nodiscard]] bool is_far_ahead_of_driver() const;

  /// Encodes arguments, storing the large ones. Called without the lock.
  std::vector<Input> encode(Arguments arguments);
  /// Throws InvalidArgument if `object` is empty or from another runtime. Needs no lock.
  void check_own(const ObjectRef& object) const;

  void wake_waiters(Object& object) override;

  const CodeTable code;
  const Welcome welcome;
  Links links;
  Pump pump;
  Watcher watcher;
  Fibers fibers;
  Caller caller;
  StoreClient store;

 private:
  struct Asked {
    NodeId node{};
    std::optional<Reply> reply;
  };

  /// Counts bytes for the driver, and says whether to ask for a LogPrinted with them.
  bool is_receipt_due(std::size_t bytes);

  [[nodiscard]] bool has_room() const { return caller.calls.size() < limit_.most; }
  [[nodiscard]] bool is_drained() const;
  void on_frame(const Frame& frame) override;
  void on_time() override;
  void tidy() override;
  void on_broken(const Error& error) override { disconnect(error.what()); }
  void on_note() override { pump.nudge(); }

  const CallLimit limit_;
  int awaiting_room_ = 0;
  bool draining_ = false;
  std::atomic<Core*> latest_ = this;
  const Core* first_ = this;  ///< Only compared.
  std::vector<std::shared_ptr<Core>> successors_;
  Duties* duties_ = nullptr;
  std::optional<Failure> disconnected_;
  std::unordered_map<Ticket, Asked> asked_;
  Ticket last_ticket_{};
  const pid_t process_ = getpid();
  unsigned calls_made_ = 0;
  std::size_t reported_bytes_ = 0;  ///< Since a receipt was last asked for.
  int missing_receipts_ = 0;
  bool driver_gone_ = false;
};

/// The time `timeout` from now, or never.
Time deadline_of(const Clock& clock, std::optional<Duration> timeout);

}  // namespace troupe::detail
