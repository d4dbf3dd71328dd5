#include "job_manager.hpp"

#include "supervisor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

namespace troupe::cli {
namespace {

constexpr std::size_t most_unfinished_jobs = 1000;
constexpr std::chrono::milliseconds save_interval{250};

std::int64_t milliseconds_since_1970() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds{1};
}

/// A job that asks for nothing runs on the head's node.
ActorOptions supervisor_options(const JobRequest& request, NodeId head) {
  const Resources& need = request.resources;
  const bool asks = need != Resources{} || !request.labels.empty();
  return {.name = request.id,
          .name_space = std::string{supervisor_name_space},
          .cpus = need.cpus,
          .gpus = need.gpus,
          .memory = need.memory,
          .resources = need.custom,
          .labels = request.labels,
          .node = asks ? std::nullopt : std::optional{head},
          .wait_for_nodes = asks};
}

void describe_end(const JobProgress& last, bool stopped, JobState& state) {
  state.exit_code = last.exit_code;
  state.status = stopped               ? JobStatus::Stopped
                 : last.exit_code == 0 ? JobStatus::Succeeded
                                       : JobStatus::Failed;
  state.message =
      stopped ? "It was stopped." : fmt::format("Its command exited with status {}.", last.exit_code);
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

/// Not fmt::print, which throws if the daemon's log is on a full disk.
void log_for_head(const std::string& line) { std::fprintf(stderr, "%s\n", line.c_str()); }

}  // namespace

JobManager::JobManager(const Context& context, JobSettings settings)
    : context_{context},
      settings_{std::move(settings)},
      table_{settings_.folder / "jobs.db"},
      packages_{settings_.folder / "packages", settings_.limits.upload_bytes} {
  for (Job& job : table_.load()) {
    const std::shared_ptr<Entry> entry = add_entry(std::move(job));
    JobState state = entry->job.state;
    if (state.ended()) continue;
    state.message = fmt::format("The head died while this job was {}.",
                                state.status == JobStatus::Running ? "running" : "pending");
    state.status = JobStatus::Failed;
    record(*entry, state);
  }
  saver_ = std::jthread{[this](const std::stop_token& stop) { keep_saving(stop); }};
}

void JobManager::shut_down() {
  std::list<Runner> runners;
  std::unique_lock lock{mutex_};
  if (closing_.exchange(true)) return;
  for (const auto& [id, entry] : entries_) entry->stop_wanted = true;
  runners.swap(runners_);
  lock.unlock();
  runners.clear();
  saver_ = {};
  lock.lock();
  for (const auto& [id, entry] : entries_) {
    if (save(*entry)) continue;
    const JobState& state = entry->job.state;
    log_for_head(fmt::format("job {} is {}, but the next head will list it as FAILED. {}", id,
                             name_of(state.status), state.message));
  }
}

std::shared_ptr<JobManager::Entry> JobManager::add_entry(Job job) {
  auto entry = std::make_shared<Entry>();
  entry->folder = settings_.folder / "jobs" / std::to_string(job.number);
  entry->job = std::move(job);
  return entries_[entry->job.request.id] = entry;
}

std::shared_ptr<JobManager::Entry> JobManager::entry_of(const std::string& id) const {
  const auto found = entries_.find(id);
  if (found == entries_.end()) throw NotFound{fmt::format("there is no job \"{}\"", id)};
  return found->second;
}

std::string JobManager::submit(JobRequest request) {
  if (request.id.empty()) request.id = "job-" + random_hex(6);
  if (!request.package.empty() && !packages_.has(request.package)) {
    throw InvalidArgument{"the package " + request.package + " is not on the head; upload it first"};
  }
  const std::lock_guard lock{mutex_};
  if (closing_) throw Disconnected{"the head is stopping"};
  if (entries_.contains(request.id)) {
    throw AlreadyExists{
        fmt::format("a job \"{}\" already exists; delete it or choose another id", request.id)};
  }
  runners_.remove_if([](const Runner& runner) { return runner.done.load(); });
  if (runners_.size() >= most_unfinished_jobs) {
    throw Disconnected{
        fmt::format("{} jobs are pending or running, which is the limit", most_unfinished_jobs)};
  }

  // Starting the actor checks the resources, so a job with bad ones is refused rather than recorded.
  const auto supervisor = context_.spawn<JobSupervisor>(supervisor_options(request, context_.node()));
  Job job{.request = std::move(request),
          .state = {.message = "It is waiting to start.", .submitted_ms = milliseconds_since_1970()}};
  try {
    job.number = table_.insert(job);
  } catch (const Error&) {
    supervisor.kill();
    throw;
  }
  const std::shared_ptr<Entry> entry = add_entry(std::move(job));
  Runner& runner = runners_.emplace_back();
  runner.thread = std::jthread{[this, entry, supervisor, &runner] {
    run(*entry, supervisor);
    runner.done = true;
  }};
  return entry->job.request.id;
}

void JobManager::run(Entry& entry, const Actor<JobSupervisor>& supervisor) {
  JobState state = entry.job.state;
  try {
    supervise(entry, supervisor, state);
  } catch (const std::exception& error) {
    state.message = fmt::format("It could not {}: {}", state.node ? "run to its end" : "start", error.what());
    state.status = JobStatus::Failed;
  }
  if (closing_ && state.status == JobStatus::Stopped)
    state.message = "The head was stopped. " + state.message;
  try {
    supervisor.kill();
  } catch (const Error& error) {
    log_for_head(fmt::format("cannot end the supervisor of job {}: {}", entry.job.request.id, error.what()));
  }
  record(entry, std::move(state));
}

void JobManager::supervise(Entry& entry, const Actor<JobSupervisor>& supervisor, JobState& state) {
  const JobRequest& request = entry.job.request;
  const Path package = entry.folder / "package.zip";
  remove_all(entry.folder);  // Left from a job table that has been removed.
  std::optional<Descriptor> unlinked_package;
  try {
    create_directories(entry.folder);
    if (!request.package.empty()) packages_.link(request.package, package);
  } catch (const std::filesystem::filesystem_error&) {  // The disk may be full.
    if (!request.package.empty()) unlinked_package = packages_.open(request.package);
  }

  const Future<std::uint32_t> node = supervisor.call<&JobSupervisor::node>();
  while (!entry.stop_wanted && !node.ready()) wait(std::vector{node}, 1, std::chrono::milliseconds{100});
  if (entry.stop_wanted) {
    state.status = JobStatus::Stopped;
    state.message = "It was stopped before it started.";
    return;
  }
  state.node = node.get();
  {
    std::string zip;
    if (!request.package.empty())
      zip = unlinked_package ? std::exchange(unlinked_package, std::nullopt)->read() : read_file(package);
    const JobLaunch launch{.command = request.command,
                           .variables = request.variables,
                           .settings = {{"TROUPE_ADDRESS", settings_.address}, {"TROUPE_JOB_ID", request.id}},
                           .grace_ms = settings_.limits.stop_grace.count(),
                           .zip = {zip, nullptr}};
    const Future<void> started = supervisor.call<&JobSupervisor::start>(launch);
    state.status = JobStatus::Running;
    state.message = fmt::format("It is running on node {}.", *state.node);
    record(entry, state);
    started.get();
  }

  LogWriter output{entry.folder / "output", settings_.limits.log_bytes};
  LogWriter metrics{entry.folder / "metrics", settings_.limits.log_bytes};
  while (true) {
    const bool stop = entry.stop_wanted;
    const JobProgress progress = supervisor.call<&JobSupervisor::watch>(stop).get();
    output.append(progress.output);
    metrics.append(progress.metrics);
    if (progress.ended) {
      describe_end(progress, stop, state);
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

void JobManager::record(Entry& entry, JobState state) {
  if (state.ended()) {
    state.ended_ms = milliseconds_since_1970();
    std::error_code ignored;
    remove(entry.folder / "package.zip", ignored);
  }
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

bool JobManager::save_all() {
  return std::ranges::all_of(entries_, [this](const auto& entry) { return save(*entry.second); });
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
  entry->stop_wanted = true;
  return !entry->job.state.ended();
}

void JobManager::erase(const std::string& id) {
  const std::lock_guard lock{mutex_};
  const std::shared_ptr<Entry> entry = entry_of(id);
  if (!entry->job.state.ended()) {
    throw InvalidArgument{fmt::format("the job \"{}\" is {}; stop it before deleting it", id,
                                      name_of(entry->job.state.status))};
  }
  table_.erase(entry->job.number);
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

}  // namespace troupe::cli
