// The part of the JobManager that takes one job from its start to its end, on that job's own thread.

#include "job_endings.hpp"
#include "job_manager.hpp"
#include "supervisor_names.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <cmath>

namespace troupe::cli {
namespace {

constexpr std::size_t longest_retry_cause = 1000;

/// Whether this process has lost its cluster. If so, a failed call is not the job's fault.
bool has_lost_cluster(const Context& context) try {
  std::ignore = context.nodes();
  return false;
} catch (const Disconnected&) {
  return true;
}

/// Keeps a job's upload readable, even if the package store evicts it.
class HeldPackage {
 public:
  HeldPackage(PackageStore& store, const std::string& name, const Path& folder) {
    if (name.empty()) return;
    link_ = package_link_in(folder);
    try {
      create_directories(folder);
      if (!exists(link_)) store.link(name, link_);
    } catch (const std::filesystem::filesystem_error&) {  // The disk may be full.
      unlinked_ = store.open(name);
    }
  }

  [[nodiscard]] std::string read() const {
    if (unlinked_) return unlinked_->read();
    return link_.empty() ? "" : read_file(link_);
  }

 private:
  Path link_;
  std::optional<Descriptor> unlinked_;
};

bool is_autoscaled(const Context& context, NodeId node) {
  return std::ranges::any_of(context.nodes(), [&](const NodeInfo& info) {
    return info.id == node && info.labels.contains(detail::machine_label);
  });
}

}  // namespace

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
      if (!is_first) supervisor = spawn_supervisor(context_, entry.job.request, settings_.limits);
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
  detail::expect_no_reader(found.object());  // If the job is stopped while it waits.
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
                           .notice = notice,
                           .cluster = settings_.cluster_name(),
                           .kept_folders = settings_.limits.kept_folders};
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
      if (!progress.kept_folder.empty() && is_autoscaled(context_, static_cast<NodeId>(*state.node)))
        state.message += " They are lost when the autoscaler removes that node.";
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

}  // namespace troupe::cli
