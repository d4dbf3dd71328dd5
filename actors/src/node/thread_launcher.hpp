#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "hosting/code_table.hpp"
#include "hosting/worker_thread.hpp"
#include "node/launcher.hpp"

namespace troupe::detail {

/// Runs workers as threads of this process, for this process's jobs alone. For one thread at a time.
/// Destroying it waits for every call that is still running.
class ThreadLauncher final : public Launcher {
 public:
  /// `wakeup` is notified when there is something for `take_exits`.
  ThreadLauncher(CodeTable code, std::string folder, std::string node_endpoint, const EventFd& wakeup);
  ~ThreadLauncher() override;

  /// The workers that have stopped serving since the last call.
  std::vector<ProcessGone> take_exits();

  void add_job(JobId job, const Program& program, bool from_bundle) override;
  void remove_job(JobId job) override { own_jobs_.erase(job); }
  void launch(const Launch& launch) override;
  void kill(Address worker) override;
  void output_taken(Address /*worker*/) override {}
  std::vector<WorkerSummary> workers() override;
  void allow_serving(Time /*time*/) override {}

  /// What a job's Program has as its path to say that it is this process.
  static std::string own_path();

 private:
  CodeTable code_;
  std::string folder_;
  std::string node_endpoint_;
  const EventFd& wakeup_;
  std::set<JobId> own_jobs_;
  std::mutex mutex_;
  std::vector<ProcessGone> exits_;  ///< Guarded by `mutex_`.
  std::map<Address, WorkerThread> workers_;
};

}  // namespace troupe::detail
