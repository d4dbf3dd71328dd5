#include "job_manager.hpp"

#include "refusal.hpp"
#include "supervisor_names.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <csignal>

namespace troupe::cli {
namespace {

constexpr std::size_t most_unfinished_jobs = 1000;
constexpr std::size_t longest_retry_cause = 1000;
constexpr std::chrono::milliseconds save_interval{250};

std::int64_t milliseconds_since_1970() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds{1};
}

void describe_end(const JobProgress& last, bool stop_wanted, JobState& state) {
  // When SIGTERM goes to every process at once, it can end the command before the head asks for that.
  const bool stopped = last.stopped || (stop_wanted && last.exit_code == 128 + SIGTERM);
  state.ended_ms = milliseconds_since_1970() - last.ended_ms_ago;
  state.exit_code = last.exit_code;
  if (last.timed_out) {
    state.status = JobStatus::Failed;
    state.message = "It ran past its time limit.";
  } else if (stopped) {
    state.status = JobStatus::Stopped;
    state.message = "It was stopped.";
  } else {
    state.status = last.exit_code == 0 ? JobStatus::Succeeded : JobStatus::Failed;
    state.message = fmt::format("Its command exited with status {}.", last.exit_code);
  }
  if (!last.kept_folder.empty()) {
    state.message +=
        fmt::format(" The files that it wrote are in {} on node {}.", last.kept_folder, *state.node);
  }
}

void describe_loss(std::string_view what, const LogWriter& writer, JobState& state) {
  if (writer.lost() == 0) return;
  state.message +=
      fmt::format(" {} bytes of its {} could not be written: {}.", writer.lost(), what, writer.why_lost());
}

void describe_early_stop(JobState& state) {
  state.status = JobStatus::Stopped;
  state.message = "It was stopped before it started.";
}

JobState failed(JobState state, std::string message) {
  state.status = JobStatus::Failed;
  state.message = std::move(message);
  return state;
}

/// Whether a failed call tells of this process rather than of a job.
bool has_lost_cluster(const Context& context) try {
  std::ignore = context.nodes();
  return false;
} catch (const Disconnected&) {
  return true;
}

/// A job's upload. It stays at hand although the store drops it.
class HeldPackage {
 public:
  HeldPackage(PackageStore& store, const std::string& name, const Path& folder) {
    if (name.empty()) return;
    link_ = link_in(folder);
    try {
      create_directories(folder);
      if (!exists(link_)) store.link(name, link_);
    } catch (const std::filesystem::filesystem_error&) {  // The disk may be full.
      unlinked_ = store.open(name);
    }
  }

  [[nodiscard]] static Path link_in(const Path& folder) { return folder / "package.zip"; }

  [[nodiscard]] std::string read() const {
    if (unlinked_) return unlinked_->read();
    return link_.empty() ? "" : read_file(link_);
  }

 private:
  Path link_;
  std::optional<Descriptor> unlinked_;
};

void close_job(JobState& state, const Path& folder) {
  if (!state.ended_ms) state.ended_ms = milliseconds_since_1970();
  std::error_code ignored;
  remove(HeldPackage::link_in(folder), ignored);
}

Path folder_of(const Job& job, const JobSettings& settings) {
  return settings.folder / "jobs" / std::to_string(job.number);
}

}  // namespace

JobManager::JobManager(const Context& context, JobSettings settings, Log log, KeepStop keep_stop)
    : context_{context},
      settings_{std::move(settings)},
      log_{std::move(log)},
      keep_stop_{std::move(keep_stop)},
      table_{settings_.folder / "jobs.db"},
      packages_{settings_.folder / "packages", settings_.limits.upload_bytes},
      stopping_{settings_.stopping} {
  const std::vector<Job> jobs = table_.load();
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
    start_runner(entry, spawn_supervisor(context_, request));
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
  if (runners_.size() >= most_unfinished_jobs) {
    throw RequestRefused{
        fmt::format("{} jobs are pending or running, which is the limit", most_unfinished_jobs)};
  }

  Job job{.request = std::move(request),
          .state = {.message = "It is waiting to start.", .submitted_ms = milliseconds_since_1970()},
          .submit_key = key};
  job.number = table_.insert(job);
  try {
    remove_all(folder_of(job, settings_));  // Left from a job table that has been removed.
    // Starting the actor checks the resources, so a job with bad ones is refused.
    const Actor<JobSupervisor> supervisor = spawn_supervisor(context_, job.request);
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

bool JobManager::is_stop_wanted(const Entry& entry) const {
  const std::lock_guard lock{mutex_};
  return stopping_ || entry.job.stop_wanted;
}

bool JobManager::retry(Entry& entry, JobState& state) {
  const std::int64_t retries = entry.job.request.retries;
  if (state.status != JobStatus::Failed || retries == 0 || is_stop_wanted(entry)) return false;
  const std::string cause = state.message.substr(0, std::min(state.message.find('\n'), longest_retry_cause));
  if (state.retries_used >= retries) {
    state.message = fmt::format("It was tried {} times. {}", retries + 1, state.message);
    return false;
  }
  const JobState next{
      .message = fmt::format("Try {} of {} has failed. {}", state.retries_used + 1, retries + 1, cause),
      .submitted_ms = state.submitted_ms,
      .retries_used = state.retries_used + 1};
  const std::lock_guard lock{mutex_};
  try {
    table_.update(entry.job.number, next);
  } catch (const Error& error) {
    state.message +=
        fmt::format(" It is not run again, because the head cannot record that: {}", error.what());
    return false;
  }
  entry.job.state = state = next;
  return true;
}

void JobManager::run(Entry& entry, Actor<JobSupervisor> supervisor) {
  JobState state = entry.job.state;
  for (bool is_first = true; is_first || retry(entry, state); is_first = false) {
    try {
      if (!is_first) supervisor = spawn_supervisor(context_, entry.job.request);
      supervise(entry, supervisor, state);
    } catch (const std::exception& error) {
      if (has_lost_cluster(context_)) return;
      state = failed(
          state, fmt::format("It could not {}: {}", state.node ? "run to its end" : "start", error.what()));
    }
  }
  if (!state.ended()) return;
  if (stopping_ && state.status == JobStatus::Stopped)
    state.message = "The head was stopped. " + state.message;
  finish(entry, supervisor, std::move(state));
}

void JobManager::supervise(Entry& entry, const Actor<JobSupervisor>& supervisor, JobState& state) {
  const JobRequest& request = entry.job.request;
  const Future<SupervisorState> found = supervisor.call<&JobSupervisor::state>();
  JobBookmark bookmark;
  if (state.status != JobStatus::Pending && found.get().started) {
    bookmark = found.get().bookmark;
  } else {
    const HeldPackage package{packages_, request.package, entry.folder};
    while (!found.ready() && !leaving_ && !is_stop_wanted(entry))
      wait(std::vector{found}, 1, std::chrono::milliseconds{100});
    if (leaving_) return;
    if (is_stop_wanted(entry)) {
      describe_early_stop(state);
      return;
    }
    state.node = found.get().node;
    const std::string zip = package.read();
    const std::string notice = state.retries_used > 0 ? "[troupe: " + state.message + "]\n" : "";
    if (!mark_running(entry, state)) return;
    const JobLaunch launch{.command = request.command,
                           .variables = request.variables,
                           .settings = {{"TROUPE_ADDRESS", settings_.address}, {"TROUPE_JOB_ID", request.id}},
                           .grace_ms = settings_.limits.stop_grace.count(),
                           .time_limit_ms = std::llround(request.time_limit_s * 1000),
                           .zip = {zip, nullptr},
                           .bookmark = {{.size = log_size(entry.folder / "output")},
                                        {.size = log_size(entry.folder / "metrics")}},
                           .notice = notice};
    supervisor.call<&JobSupervisor::start>(launch).get();
    bookmark = launch.bookmark;
  }
  follow(entry, supervisor, bookmark, state);
}

bool JobManager::mark_running(Entry& entry, JobState& state) {
  JobState running = state;
  running.status = JobStatus::Running;
  running.message = fmt::format("It is running on node {}.", *state.node);
  std::unique_lock lock{mutex_};
  while (!leaving_) {
    try {
      table_.update(entry.job.number, running);
      entry.job.state = state = running;
      return true;
    } catch (const Error& error) {
      entry.job.state.message = fmt::format("It starts once the head can record that: {}", error.what());
    }
    entry.changed.wait_for(lock, save_interval);
    if (stopping_ || entry.job.stop_wanted) {
      describe_early_stop(state);
      break;
    }
  }
  return false;
}

void JobManager::follow(Entry& entry, const Actor<JobSupervisor>& supervisor, const JobBookmark& from,
                        JobState& state) {
  LogWriter output{entry.folder / "output", settings_.limits.log_bytes, from.output};
  LogWriter metrics{entry.folder / "metrics", settings_.limits.log_bytes, from.metrics};
  const auto watch = [&] {
    return supervisor
        .call<&JobSupervisor::watch>(JobBookmark{output.position(), metrics.position()},
                                     is_stop_wanted(entry))
        .get();
  };
  while (!leaving_) {
    const JobProgress progress = watch();
    if (progress.dropped > 0) {
      output.skip(progress.dropped,
                  "the head was away, and the job's node keeps only " + bytes_text(job_spool_bytes));
      // The supervisor must have the new bookmark before more is written.
      std::ignore = watch();
    }
    output.append(progress.output);
    metrics.append(progress.metrics);
    if (progress.ended) {
      describe_end(progress, is_stop_wanted(entry), state);
      describe_loss("log", output, state);
      describe_loss("metrics", metrics, state);
      return;
    }
    if (progress.output.empty()) continue;
    const std::lock_guard lock{mutex_};
    ++entry.writes;
    entry.changed.notify_all();
  }
}

void JobManager::finish(Entry& entry, const Actor<JobSupervisor>& supervisor, JobState state) {
  close_job(state, entry.folder);
  std::unique_lock lock{mutex_};
  bool is_shown = false;
  try {
    // It is shown only below, so that whoever sees it finds the job's resources free.
    table_.update(entry.job.number, state);
  } catch (const Error&) {
    lock.unlock();
    record(entry, state);
    is_shown = true;
    lock.lock();
    while (entry.unsaved && !stopping_ && !leaving_) entry.changed.wait_for(lock, save_interval);
    if (entry.unsaved && !stopping_) return;
  }
  lock.unlock();
  try {
    supervisor.kill();
  } catch (const Error& error) {
    log_(fmt::format("cannot end the supervisor of job {}: {}", entry.job.request.id, error.what()));
  }
  if (is_shown) return;
  lock.lock();
  entry.job.state = std::move(state);
  entry.changed.notify_all();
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

JobOutput JobManager::output(const std::string& id, std::uint64_t offset, std::size_t most,
                             std::chrono::milliseconds patience) const {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::unique_lock lock{mutex_};
  const std::shared_ptr<Entry> entry = entry_of(id);
  while (true) {
    // The status is taken first: by the time that a job has ended, all its output is written.
    const bool ended = entry->job.state.ended();
    const std::uint64_t writes = entry->writes;
    lock.unlock();
    JobOutput found{read_log(entry->folder / "output", offset, most)};
    found.ended = ended && found.piece.bytes.size() < most;
    if (ended || found.piece.next != offset) return found;
    if (leaving_) return found;
    lock.lock();
    const auto has_news = [&] { return entry->writes != writes || entry->job.state.ended(); };
    if (!entry->changed.wait_until(lock, deadline, has_news)) return found;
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
