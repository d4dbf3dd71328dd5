#pragma once

#include <troupe/runtime/detail/signature.hpp>

#include <unistd.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "caller/caller.hpp"
#include "fibers/fibers.hpp"
#include "hosting/code_table.hpp"
#include "hosting/core_access.hpp"
#include "monitoring/activity_reporter.hpp"
#include "monitoring/unread_failures.hpp"
#include "process/call_admission.hpp"
#include "process/driver_reports.hpp"
#include "process/rpc_client.hpp"
#include "process/store_client.hpp"
#include "process/waits.hpp"
#include "transport/event_loop.hpp"

namespace troupe::detail {

class DeviceArrays;

/// The behaviour that is specific to a driver or to a worker. Called with the lock.
class ProcessRole : public Receiver {
 public:
  virtual void on_death(const ProcessGone& /*gone*/) {}
  /// The fibers have something to run.
  virtual void on_fiber_work() = 0;
  virtual void on_disconnected() {}
  /// Adds what those of `subjects` that are its calls or actors wait for.
  virtual void report_waits(const std::vector<WaitTarget>& /*subjects*/,
                            std::vector<WaitReport>& /*reports*/) {}
  /// Adds its actors and the calls that it runs.
  virtual void inspect(const InspectProcess& /*request*/, ProcessState& /*state*/) {}
};

/// The runtime of one driver or worker, like Ray's CoreWorker. It owns the parts that every driver and worker
/// has, and hands each message to the right one. The parts are guarded by the loop's lock unless they are
/// const or say otherwise.
class Core : public ObjectHome, private EventLoop::Logic {
 public:
  Core(CodeTable code, Welcome welcome, std::shared_ptr<EventLoop> loop, CallLimit limit = {});

  /// The core that an object belongs to. Throws InvalidArgument for null.
  static Core& of(const ObjectRef& object) { return static_cast<Core&>(ObjectHome::of(object)); }

  /// Whether this process is a fork of the one that made the core. Needs no lock.
  [[nodiscard]] bool is_inherited() const { return process_ != getpid(); }

  /// Starts receiving. `role` must last until `close`.
  void start(ProcessRole& role);
  /// For a process that is about to end: sends what it has been saving up for the log and the monitor. Needs
  /// the lock.
  void send_last_reports();
  /// Fails all that is unfinished. Needs the lock.
  void disconnect(const std::string& why);
  /// Lets go of threads, links and the store. Called without the lock, after `disconnect`.
  void close();

  /// A program that has lost its cluster joins again with a new core, to which its first one passes new
  /// calls. The first keeps them all, because a thread may still be inside any. These need no lock; only one
  /// thread may call `hand_over`.
  void hand_over(std::shared_ptr<Core> successor);
  [[nodiscard]] Core& latest() const { return *latest_.load(std::memory_order_acquire); }

  void wake_waiters(Object& object) override { waits.wake_waiters(object); }
  void on_unread_failure(const std::string& message) override { unread_failures_.add(message); }
  void on_device_array_wanted(ObjectId array) override;
  void on_device_array_ended(ObjectId array) override;

  /// Made on first use. Needs the lock.
  DeviceArrays& device_arrays();

  void on(Address from, const AskWaits& message);
  void on(Address from, const SpillDeviceArray& message);
  void on(Address from, const InspectProcess& message);
  void on(Address from, const ListFibers& message);

 private:
  void on_frame(const Frame& frame) override;
  void on_time() override;
  void run_deferred() override;
  void on_broken(const Error& error) override { disconnect(error.what()); }
  void on_note() override { loop.nudge(); }

  std::shared_ptr<EventLoop> owned_loop_;  ///< It outlasts the parts.
  ProcessRole* role_ = nullptr;
  std::atomic<Core*> latest_ = this;
  std::vector<std::shared_ptr<Core>> successors_;
  const pid_t process_ = getpid();

 public:
  const CodeTable code;
  const Welcome welcome;
  EventLoop& loop;
  Transport& transport;
  Watcher watcher;
  Fibers fibers;
  ActivityReporter activity;
  Caller caller;
  Waits waits;
  RpcClient rpc;
  CallAdmission admission;
  DriverReports reports;
  StoreClient store;

 private:
  UnreadFailures unread_failures_{loop, reports};
  std::shared_ptr<DeviceArrays> device_arrays_;
};

/// Stores the large arguments. These two are called without the lock.
std::vector<Input> encode_inputs(Core& core, Arguments arguments);
/// Writes to the driver's log, and to a detached actor's own. It may wait for them.
void send_warning(Core& core, std::string text);

}  // namespace troupe::detail
