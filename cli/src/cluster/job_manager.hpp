#pragma once

#include "job.hpp"
#include "job_log.hpp"
#include "job_settings.hpp"
#include "job_table.hpp"
#include "package_store.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace troupe {
class Context;
template <class Class>
class Actor;
}  // namespace troupe

namespace troupe::cli {

class JobSupervisor;
struct JobBookmark;

struct JobOutput {
  LogChunk chunk;
  bool ended = false;  ///< The job has its final status, and nothing follows this chunk.
};

/// Runs jobs and remembers them. Callable from any thread. An unknown id throws NotFound.
///
/// JOB-2 (remembered): a job is on disk before `submit` returns, and a request to stop it before `stop` does.
/// On a full disk, the daemon keeps the request instead, which lives as long as the cluster.
/// JOB-3 (always ends): a job that has not ended has a thread here that will end it.
/// JOB-4 (a full disk changes no outcome): a status that cannot be written is tried again until it is, and
/// output that cannot be written is dropped.
/// JOB-6 (started once): a command starts only after its job is RUNNING on disk, and such a job gets another
/// supervisor only once a retry has been counted on disk.
/// JOB-7 (adopted): wherever a manager is killed, the next goes on with each byte of output and the exit
/// status, because a supervisor is ended only after its job's last status is on disk.
class JobManager {
 public:
  using Log = std::function<void(const std::string& line)>;
  /// Puts a job's number in the next manager's JobSettings::stops_wanted.
  using KeepStop = std::function<void(std::int64_t number)>;

  /// Adopts this cluster's unfinished jobs, and marks those of an earlier cluster as failed.
  JobManager(const Context& context, JobSettings settings, Log log, KeepStop keep_stop);
  JobManager(const JobManager&) = delete;
  JobManager& operator=(const JobManager&) = delete;
  ~JobManager() { leave(); }

  /// Refuses new jobs, stops the rest and waits for them.
  void stop_all();
  /// Leaves the unfinished jobs to the next manager. From now on, `output` does not wait.
  void leave();
  [[nodiscard]] bool has_left() const { return leaving_; }

  [[nodiscard]] PackageStore& packages() { return packages_; }

  /// Returns the job's id. If a job was submitted with the same `key`, it returns that one's and does no
  /// more.
  std::string submit(JobRequest request, const std::string& key = {});
  [[nodiscard]] Job find(const std::string& id) const;
  /// Oldest first.
  [[nodiscard]] std::vector<Job> list() const;
  /// Starts to stop a job. False if it had ended.
  bool stop(const std::string& id);
  /// Throws InvalidArgument unless the job has ended.
  void erase(const std::string& id);
  /// Erases the jobs that ended first, if there are more than the limit.
  void erase_past_limit();

  /// Waits up to `timeout` for output past `offset`, or for the job's end.
  [[nodiscard]] JobOutput output(const std::string& id, std::uint64_t offset, std::size_t most,
                                 std::chrono::milliseconds timeout = {}) const;
  [[nodiscard]] std::uint64_t output_size(const std::string& id) const;
  /// What the job has appended to TROUPE_JOB_METRICS.
  [[nodiscard]] std::string metrics(const std::string& id) const;

 private:
  static constexpr std::chrono::milliseconds save_interval{250};

  struct Entry {
    Job job;
    std::optional<JobState> unsaved;  ///< Its state, while that is not on disk.
    bool is_stop_unsaved = false;
    Path folder;
    std::uint64_t writes = 0;
    std::condition_variable changed;
  };
  struct Runner {
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  [[nodiscard]] std::shared_ptr<Entry> entry_of(const std::string& id) const;
  std::shared_ptr<Entry> add_entry(Job job);
  void adopt(const std::shared_ptr<Entry>& entry);
  void start_runner(const std::shared_ptr<Entry>& entry, const Actor<JobSupervisor>& supervisor);
  [[nodiscard]] bool is_stop_wanted(const Entry& entry) const;

  // A runner's steps, in job_runner.cpp. Each returns early, with a state that has not ended, when the
  // manager leaves.
  void run(Entry& entry, Actor<JobSupervisor> supervisor);
  /// Makes a job that has failed PENDING again, if it may run again. Called without the lock.
  bool retry(Entry& entry, JobState& state);
  void supervise(Entry& entry, const Actor<JobSupervisor>& supervisor, JobState& state);
  /// Returns false if the job is stopped, or the manager leaves, before there is room on the disk.
  bool mark_running(Entry& entry, JobState& state);
  void follow(Entry& entry, const Actor<JobSupervisor>& supervisor, const JobBookmark& from, JobState& state);
  void finish(Entry& entry, const Actor<JobSupervisor>& supervisor, JobState state);

  /// Shows a last state at once, and writes it as soon as that is possible.
  void record(Entry& entry, JobState state);
  /// These three are called with the lock, and return whether the disk is up to date.
  bool save(Entry& entry);
  bool save_stop(Entry& entry);
  bool save_all();
  void keep_saving(const std::stop_token& stop);

  const Context& context_;
  JobSettings settings_;
  Log log_;
  KeepStop keep_stop_;
  JobTable table_;
  PackageStore packages_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  std::atomic<bool> stopping_;
  std::atomic<bool> leaving_ = false;
  bool has_unsaved_ = false;
  std::condition_variable_any save_failed_;
  std::jthread saver_;
  std::list<Runner> runners_;
};

/// For a cluster that was stopped without its manager: records its unfinished jobs as stopped.
void record_jobs_as_stopped(const JobSettings& settings);

}  // namespace troupe::cli
