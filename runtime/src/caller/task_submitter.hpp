#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "caller/call_table.hpp"
#include "caller/caller_environment.hpp"

namespace troupe::detail {

/// Sends tasks to leased workers. Tasks with equal demands share a queue and its leases.
///
/// Each lease has a window of tasks in flight, which grows by one with each task that finishes. A worker
/// hands back a task that is queued there for too long, and the window then shrinks to one. So short tasks
/// are pipelined, and long ones are not.
///
/// TASK-1 (one culprit): a crash spends a retry of the task that was running, and of no other.
/// TASK-2 (at most once): a task with no retries is sent again only if it cannot have started.
class TaskSubmitter final : public Submitter {
 public:
  TaskSubmitter(CallerEnvironment env, CallTable& calls) : env_{env}, calls_{calls} {}

  void on_ready(Call& call) override;
  void on_ended(const Call& call) override;

  /// Sends what can be sent, and asks for or gives back leases.
  void run_deferred();
  void on_time();
  void on_death(const ProcessGone& gone);

  /// For a worker leased for `held` whose own tasks wait: whether a queued task could run there, and
  /// sending the newest such task to this process.
  bool has_work_for(const Demand& held) { return pool_for(held) != nullptr; }
  bool run_here(const Demand& held);

  void on(Address from, const LeaseGranted& message);
  void on(Address from, const LeaseRefused& message);
  void on(Address from, const StillWaiting& message);
  void on(Address from, const LeaseWanted& message);
  void on(Address from, const CallDeclined& message);
  void on(Address from, const WorkerIdle& message);
  void on(Address from, const WorkerOutOfMemory& message);

 private:
  struct Pool;

  struct Lease {
    LeaseId id{};
    Address worker;
    Pool* pool = nullptr;
    Time granted;
    int sent = 0;        ///< In total.
    int unfinished = 0;  ///< At the worker now.
    int waiting = 0;     ///< Of those, the ones known to be suspended.
    int window = 1;
    int idle_sweeps = 0;
    bool stalled = false;
    bool wanted = false;
    std::optional<WorkerOutOfMemory> out_of_memory;
  };

  struct Pool {
    PoolId id{};
    Demand demand;
    std::deque<CallId> queue;  ///< May hold ids of calls that have ended.
    std::vector<Lease*> leases;
    std::vector<RequestId> requests;
    Time last_progress;
    int failed_starts = 0;    ///< Consecutive workers that died while starting.
    bool progressed = false;  ///< These two: since the last sweep.
    bool backlogged = false;
    bool warned = false;
    bool dirty = false;
    bool swept = false;  ///< It is in `swept_`.
  };

  Pool& pool_of(const Call& call);
  Pool* pool_for(const Demand& held);
  Pool* pool_asking(RequestId request);
  Lease* find(LeaseId id);
  Call* first_in(Pool& pool);
  void touch(Pool& pool);
  void serve(Pool& pool);
  [[nodiscard]] bool accepts(const Lease& lease) const;
  [[nodiscard]] bool turn_is_over(const Lease& lease) const;
  [[nodiscard]] bool is_done_with(const Lease& lease) const;
  void request_leases(Pool& pool, const Call& first);
  void withdraw_requests(Pool& pool);
  void give_back(Lease& lease);
  void drop(Lease& lease);
  void requeue(Call& call);
  void recover(Call& call, const ProcessGone& gone, bool culprit,
               std::optional<WorkerOutOfMemory> out_of_memory);
  void requeue_delayed();
  void include_in_sweep(Pool& pool);
  void sweep();
  /// Returns true if the pool needs the next sweep too.
  bool sweep(Pool& pool);

  CallerEnvironment env_;
  CallTable& calls_;
  std::map<Demand, Pool*> by_demand_;
  std::unordered_map<PoolId, Pool> pools_;
  std::unordered_map<LeaseId, Lease> leases_;
  std::unordered_map<RequestId, Pool*> requests_;
  std::vector<Pool*> dirty_;
  struct Delayed {
    Time until;
    CallId call{};
  };
  std::vector<Delayed> delayed_;  ///< Retries that give other tasks time to free their memory.
  std::vector<Pool*> swept_;      ///< All pools but those that only wait for their first lease.
  Pool* last_used_ = nullptr;
  PoolId last_pool_{};
  RequestId last_request_{};
  Time next_sweep_ = never;
};

}  // namespace troupe::detail
