#pragma once

#include "job.hpp"
#include "job_log.hpp"
#include "job_table.hpp"
#include "package_store.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>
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

struct JobLimits {
  std::uint64_t log_bytes = 64ULL << 20;    ///< For each job.
  std::uint64_t upload_bytes = 2ULL << 30;  ///< For all packages together.
  std::chrono::milliseconds stop_grace{3000};
};

struct JobSettings {
  Path folder;
  std::string address;  ///< Of the head, for jobs' programs.
  JobLimits limits;
};

struct JobOutput {
  LogPiece piece;
  bool ended = false;  ///< The job has its final status, and nothing follows this piece.
};

/// The namespace of jobs' supervisors, which have their jobs' ids as names.
inline constexpr std::string_view supervisor_name_space = "troupe.jobs";

/// Runs jobs and remembers them. Callable from any thread. An unknown id throws NotFound.
///
/// JOB-2 (remembered): a job is on disk before `submit` returns.
/// JOB-3 (always ends): a job that has not ended has a thread here that will end it.
/// JOB-4 (a full disk changes no outcome): a status that cannot be written is tried again until it is, and
/// output that cannot be written is dropped.
class JobManager {
 public:
  /// Marks the jobs that an earlier head left unfinished as failed.
  JobManager(const Context& context, JobSettings settings);
  JobManager(const JobManager&) = delete;
  JobManager& operator=(const JobManager&) = delete;
  ~JobManager() { shut_down(); }

  /// Refuses new jobs, stops the rest and waits for them.
  void shut_down();

  [[nodiscard]] PackageStore& packages() { return packages_; }

  /// Returns the job's id.
  std::string submit(JobRequest request);
  [[nodiscard]] Job find(const std::string& id) const;
  /// Oldest first.
  [[nodiscard]] std::vector<Job> list() const;
  /// Starts to stop a job. False if it had ended.
  bool stop(const std::string& id);
  /// Throws InvalidArgument unless the job has ended.
  void erase(const std::string& id);

  /// Waits up to `patience` for output past `offset`, or for the job's end.
  [[nodiscard]] JobOutput output(const std::string& id, std::uint64_t offset, std::size_t most,
                                 std::chrono::milliseconds patience = {}) const;
  [[nodiscard]] std::uint64_t output_size(const std::string& id) const;
  /// What the job has appended to TROUPE_JOB_METRICS.
  [[nodiscard]] std::string metrics(const std::string& id) const;

 private:
  struct Entry {
    Job job;
    std::optional<JobState> unsaved;  ///< Its state, while that is not on disk.
    Path folder;
    std::atomic<bool> stop_wanted = false;
    std::uint64_t writes = 0;
    std::condition_variable changed;
  };
  struct Runner {
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  [[nodiscard]] std::shared_ptr<Entry> entry_of(const std::string& id) const;
  std::shared_ptr<Entry> add_entry(Job job);
  void run(Entry& entry, const Actor<JobSupervisor>& supervisor);
  void supervise(Entry& entry, const Actor<JobSupervisor>& supervisor, JobState& state);
  void record(Entry& entry, JobState state);
  /// These two are called with the lock, and return whether the disk is up to date.
  bool save(Entry& entry);
  bool save_all();
  void keep_saving(const std::stop_token& stop);

  const Context& context_;
  JobSettings settings_;
  JobTable table_;
  PackageStore packages_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  std::list<Runner> runners_;
  std::atomic<bool> closing_ = false;
  bool has_unsaved_ = false;
  std::condition_variable_any save_failed_;
  std::jthread saver_;
};

}  // namespace troupe::cli
