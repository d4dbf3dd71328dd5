#include "job_manager.hpp"

#include "job_endings.hpp"
#include "job_variables.hpp"
#include "refusal.hpp"
#include "supervisor_names.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::cli {
namespace {

constexpr std::size_t max_unfinished_jobs = 1000;
/// Whoever follows a job gets this long to read its end, before the limit on ended jobs may take it.
constexpr std::int64_t min_time_kept_ms = 10'000;

}  // namespace

JobManager::JobManager(const Context& context, JobSettings settings, Log log, KeepStop keep_stop)
    : context_{context},
      settings_{std::move(settings)},
      log_{std::move(log)},
      keep_stop_{std::move(keep_stop)},
      table_{settings_.folder / "jobs.db"},
      packages_{settings_.folder / "packages", settings_.limits.upload_bytes},
      stopping_{settings_.stopping} {
  std::vector<Job> jobs = table_.load();
  std::ranges::sort(jobs, {}, [](const Job& job) { return std::pair{-job.request.priority, job.number}; });
  end_idle_supervisors(context_, jobs);
  try {
    for (const Job& job : jobs) {
      const std::shared_ptr<Entry> entry = add_entry(job);
      if (job.state.ended()) continue;
      if (std::ranges::count(settings_.stops_wanted, job.number) > 0) entry->job.stop_wanted = true;
      adopt(entry);
    }
  } catch (const std::exception&) {
    leave();
    throw;
  }
  saver_ = std::jthread{[this](const std::stop_token& stop) { keep_saving(stop); }};
}

void JobManager::adopt(const std::shared_ptr<Entry>& entry) {
  const JobRequest& request = entry->job.request;
  JobState state = entry->job.state;
  const bool is_running = state.status == JobStatus::Running;
  if (entry->job.number <= settings_.last_earlier_job) {
    record(*entry, failed(state, fmt::format("The head died while this job was {}.",
                                             is_running ? "running" : "pending")));
    return;
  }
  if (is_running) {
    if (const auto supervisor = find_supervisor(context_, request.id)) {
      start_runner(entry, *supervisor);
      return;
    }
    state = failed(state, fmt::format("It could not run to its end: its supervisor on node {} died "
                                      "while the head was away.",
                                      state.node.value_or(0)));
    if (!retry(*entry, state)) {
      record(*entry, state);
      return;
    }
  }
  // It gets a new supervisor. The last one was another program's, and programs take turns, so jobs that
  // are submitted from now on would pass it.
  try {
    start_runner(entry, spawn_supervisor(context_, request, settings_.limits));
  } catch (const InvalidArgument& error) {
    record(*entry, failed(state, fmt::format("It could not start: {}", error.what())));
  }
}

void JobManager::stop_all() {
  std::list<Runner> runners;
  std::unique_lock lock{mutex_};
  stopping_ = true;
  runners.swap(runners_);
  lock.unlock();
  runners.clear();
  saver_ = {};
  lock.lock();
  for (const auto& [id, entry] : entries_) {
    if (save(*entry)) continue;
    const JobState& state = entry->job.state;
    log_(fmt::format("job {} is {}, but the next head will list it as FAILED. {}", id, name_of(state.status),
                     state.message));
  }
}

void JobManager::leave() {
  std::list<Runner> runners;  // Joined once the lock is free.
  const std::lock_guard lock{mutex_};
  leaving_ = true;
  runners.swap(runners_);
}

std::shared_ptr<JobManager::Entry> JobManager::add_entry(Job job) {
  auto entry = std::make_shared<Entry>();
  entry->folder = folder_of(job, settings_);
  entry->job = std::move(job);
  return entries_[entry->job.request.id] = entry;
}

std::shared_ptr<JobManager::Entry> JobManager::entry_of(const std::string& id) const {
  const auto found = entries_.find(id);
  if (found == entries_.end()) throw NotFound{fmt::format("there is no job \"{}\"", id)};
  return found->second;
}

std::string JobManager::submit(JobRequest request, const std::string& key) {
  std::ignore = expand_variables(request.variables, {});  // Which refuses a cycle.
  if (request.id.empty()) request.id = "job-" + random_hex(6);
  const bool has_package = request.package.empty() || packages_.has(request.package);
  const std::lock_guard lock{mutex_};
  for (const auto& [id, entry] : entries_) {
    if (!key.empty() && entry->job.submit_key == key) return id;
  }
  if (!has_package) {
    throw InvalidArgument{"the package " + request.package + " is not on the head; upload it first"};
  }
  if (stopping_) throw RequestRefused{"the head is stopping"};
  if (leaving_) throw Disconnected{"the head is restarting"};
  if (entries_.contains(request.id)) {
    throw AlreadyExists{
        fmt::format("a job \"{}\" already exists; delete it or choose another id", request.id)};
  }
  runners_.remove_if([](const Runner& runner) { return runner.done.load(); });
  if (runners_.size() >= max_unfinished_jobs) {
    throw RequestRefused{
        fmt::format("{} jobs are pending or running, which is the limit", max_unfinished_jobs)};
  }

  Job job{.request = std::move(request),
          .state = {.message = "It is waiting to start.", .submitted_ms = milliseconds_since_1970()},
          .submit_key = key};
  job.number = table_.insert(job);
  try {
    remove_all(folder_of(job, settings_));  // Left from a job table that has been removed.
    // Starting the actor checks the resources, so a job with bad ones is refused.
    const Actor<JobSupervisor> supervisor = spawn_supervisor(context_, job.request, settings_.limits);
    start_runner(add_entry(job), supervisor);
  } catch (const std::exception&) {
    entries_.erase(job.request.id);
    table_.erase(job.number);
    throw;
  }
  return job.request.id;
}

void JobManager::start_runner(const std::shared_ptr<Entry>& entry, const Actor<JobSupervisor>& supervisor) {
  Runner& runner = runners_.emplace_back();
  runner.thread = std::jthread{[this, entry, supervisor, &runner] {
    run(*entry, supervisor);
    runner.done = true;
  }};
}

void JobManager::record(Entry& entry, JobState state) {
  close_job(state, entry.folder);
  const std::lock_guard lock{mutex_};
  entry.unsaved = std::move(state);
  if (!save(entry)) {
    has_unsaved_ = true;
    save_failed_.notify_one();
  }
  entry.changed.notify_all();
}

bool JobManager::save(Entry& entry) {
  if (!entry.unsaved) return true;
  entry.job.state = *entry.unsaved;
  try {
    table_.update(entry.job.number, entry.job.state);
    entry.unsaved.reset();
  } catch (const Error& error) {
    entry.job.state.message += fmt::format(" This status is not on disk yet: {}", error.what());
  }
  return !entry.unsaved;
}

bool JobManager::save_stop(Entry& entry) try {
  if (entry.is_stop_unsaved) table_.want_stop(entry.job.number);
  entry.is_stop_unsaved = false;
  return true;
} catch (const Error&) {
  return false;
}

bool JobManager::save_all() {
  return std::ranges::all_of(
      entries_, [this](const auto& entry) { return save(*entry.second) && save_stop(*entry.second); });
}

void JobManager::keep_saving(const std::stop_token& stop) {
  std::unique_lock lock{mutex_};
  while (save_failed_.wait(lock, stop, [this] { return has_unsaved_; })) {
    save_failed_.wait_for(lock, stop, save_interval, [] { return false; });
    if (stop.stop_requested()) return;
    has_unsaved_ = !save_all();
  }
}

Job JobManager::find(const std::string& id) const {
  const std::lock_guard lock{mutex_};
  return entry_of(id)->job;
}

std::vector<Job> JobManager::list() const {
  std::vector<Job> jobs;
  {
    const std::lock_guard lock{mutex_};
    for (const auto& [id, entry] : entries_) jobs.push_back(entry->job);
  }
  std::ranges::sort(jobs, {}, &Job::number);
  return jobs;
}

bool JobManager::stop(const std::string& id) {
  const std::lock_guard lock{mutex_};
  const std::shared_ptr<Entry> entry = entry_of(id);
  if (entry->job.state.ended()) return false;
  if (std::exchange(entry->job.stop_wanted, true)) return true;
  entry->is_stop_unsaved = true;
  if (!save_stop(*entry)) {  // A full disk must not keep a job from being stopped.
    keep_stop_(entry->job.number);
    has_unsaved_ = true;
    save_failed_.notify_one();
  }
  return true;
}

void JobManager::erase(const std::string& id) {
  const std::lock_guard lock{mutex_};
  const std::shared_ptr<Entry> entry = entry_of(id);
  if (!entry->job.state.ended()) {
    throw InvalidArgument{fmt::format("the job \"{}\" is {}; stop it before deleting it", id,
                                      name_of(entry->job.state.status))};
  }
  table_.erase(entry->job.number);
  entry->unsaved.reset();
  entries_.erase(id);
  remove_all(entry->folder);
}

void JobManager::erase_past_limit() {
  if (settings_.limits.ended_jobs == JobLimits::unlimited) return;
  std::multimap<std::int64_t, std::string> ended;
  {
    const std::lock_guard lock{mutex_};
    for (const auto& [id, entry] : entries_) {
      if (entry->job.state.ended()) ended.emplace(entry->job.state.ended_ms.value_or(0), id);
    }
  }
  while (ended.size() > settings_.limits.ended_jobs &&
         ended.begin()->first < milliseconds_since_1970() - min_time_kept_ms) {
    try {
      erase(ended.extract(ended.begin()).mapped());
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): it has just been deleted, or is tried again.
    }
  }
}

JobOutput JobManager::output(const std::string& id, std::uint64_t offset, std::size_t most,
                             std::chrono::milliseconds timeout) const {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::unique_lock lock{mutex_};
  const std::shared_ptr<Entry> entry = entry_of(id);
  while (true) {
    // The status is taken first: by the time that a job has ended, all its output is written.
    const bool ended = entry->job.state.ended();
    const std::uint64_t writes = entry->writes;
    lock.unlock();
    JobOutput found{read_log(entry->folder / "output", offset, most)};
    found.ended = ended && found.chunk.bytes.size() < most;
    if (ended || found.chunk.next != offset) return found;
    if (leaving_) return found;
    lock.lock();
    const auto has_update = [&] { return entry->writes != writes || entry->job.state.ended(); };
    if (!entry->changed.wait_until(lock, deadline, has_update)) return found;
  }
}

std::uint64_t JobManager::output_size(const std::string& id) const {
  const std::lock_guard lock{mutex_};
  return log_size(entry_of(id)->folder / "output");
}

std::string JobManager::metrics(const std::string& id) const {
  std::unique_lock lock{mutex_};
  const Path folder = entry_of(id)->folder / "metrics";
  lock.unlock();
  return read_log(folder, 0, SIZE_MAX).bytes;
}

void record_jobs_as_stopped(const JobSettings& settings) {
  JobTable table{settings.folder / "jobs.db"};
  for (Job& job : table.load()) {
    if (job.state.ended() || job.number <= settings.last_earlier_job) continue;
    if (job.state.status == JobStatus::Pending) {
      describe_early_stop(job.state);
      job.state.message = "The head was stopped. " + job.state.message;
    } else {
      job.state.status = JobStatus::Stopped;
      job.state.message =
          "The head was stopped while its process did not answer, so the log may lack its end.";
    }
    close_job(job.state, folder_of(job, settings));
    table.update(job.number, job.state);
  }
}

}  // namespace troupe::cli
