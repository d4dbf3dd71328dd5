#include "supervisor.hpp"

#include <troupe/runtime/registry.hpp>

#include "commands.hpp"
#include "job_variables.hpp"
#include "service_channel.hpp"
#include "shepherd.hpp"
#include "text.hpp"
#include "zip.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

namespace troupe::cli {
namespace {

constexpr std::chrono::milliseconds watch_timeout{100};

/// It is written before anybody reads, so it must fit in a pipe.
std::string warning_of(const std::set<std::string>& unknown) {
  constexpr std::size_t longest_warning = 2048;
  std::string text;
  for (const std::string& name : unknown) {
    if (text.size() < longest_warning)
      text += "[troupe: the variable " + printable(name.substr(0, 200)) +
              " is not set, so it stands for nothing]\n";
  }
  return text;
}

}  // namespace

const Registry& cluster_code() {
  static const Registry code = [] {
    Registry registry;
    registry.add_actor<JobSupervisor>(supervisor_type)
        .add<&JobSupervisor::state>("state")
        .add<&JobSupervisor::start>("start")
        .add<&JobSupervisor::watch>("watch");
    return registry;
  }();
  return code;
}

SupervisorState JobSupervisor::state(Context& context) const {
  return {static_cast<std::uint32_t>(context.node()), command_ || start_failure_, bookmark_};
}

void JobSupervisor::start(const JobLaunch& launch) {
  if (command_ || start_failure_) return;
  bookmark_ = launch.bookmark;
  try {
    start_shepherd(launch);
  } catch (const std::exception&) {
    start_failure_ = std::current_exception();
  }
}

void JobSupervisor::start_shepherd(const JobLaunch& launch) {
  adopt_orphans();
  unsetenv(service_channel_variable);
  // The environment is the head's. A node of the first release does not name its own temporary folder.
  if (const auto of_node = variable("TROUPE_NODE_TMPDIR")) setenv("TMPDIR", of_node->c_str(), 1);
  const std::optional<std::string> temporary = variable("TMPDIR");
  if (temporary && access(temporary->c_str(), W_OK) != 0) unsetenv("TMPDIR");
  scratch_ = make_temporary_folder("troupe-job-");
  const Path folder = working_folder_in(scratch_);
  try {
    scratch_lock_ = lock_against_cleaners(scratch_);
    create_directory(folder);
    if (!launch.zip.empty()) unzip({launch.zip.data(), launch.zip.size()}, folder);
    metrics_ = Descriptor{metrics_file_in(scratch_), O_RDONLY | O_CREAT};

    Environment for_job = launch.settings;
    for_job["TROUPE_WORKING_DIR"] = for_job["PWD"] = folder;
    for_job["TROUPE_JOB_METRICS"] = metrics_file_in(scratch_);
    Environment inherited = for_job;
    inherited.merge(own_environment());
    const ExpandedVariables given = expand_variables(launch.variables, inherited);
    for (const auto& [name, value] : given.values) for_job[name] = value;

    Pipe lifeline = make_pipe();
    Pipe output = make_pipe();
    output.writer.write(launch.notice + warning_of(given.unknown), "the job's log");
    Program shepherd{.arguments = {"/proc/self/exe", "shepherd", scratch_, std::to_string(launch.grace_ms),
                                   launch.command, launch.cluster, std::to_string(launch.kept_folders)},
                     .descriptors = {{STDIN_FILENO, lifeline.reader.get()},
                                     {STDOUT_FILENO, output.writer.get()},
                                     {STDERR_FILENO, output.writer.get()}},
                     .own_session = true};
    for (const auto& [name, value] : for_job)
      shepherd.environment[std::string{job_variable_prefix} + name] = value;
    command_.emplace(start_program(shepherd), std::move(lifeline.writer), std::move(output.reader),
                     std::chrono::milliseconds{launch.time_limit_ms});
  } catch (const std::exception&) {
    remove_all(scratch_);
    throw;
  }
}

JobProgress JobSupervisor::watch(const JobBookmark& bookmark, bool stop) {
  if (start_failure_) std::rethrow_exception(start_failure_);
  if (!command_) throw InvalidArgument{"the job has not been started"};
  if (stop) command_->stop();
  bookmark_ = bookmark;
  const auto metrics_from = static_cast<off_t>(bookmark.metrics.taken);
  const bool has_metrics = lseek(metrics_.get(), 0, SEEK_END) > metrics_from;
  CommandOutput found = command_->read(bookmark.output.taken, watch_timeout * (has_metrics ? 0 : 1));
  lseek(metrics_.get(), metrics_from, SEEK_SET);

  JobProgress progress{.dropped = found.chunk.skipped,
                       .output = std::move(found.chunk.bytes),
                       .metrics = metrics_.read(job_chunk_bytes)};
  if (found.exit && progress.metrics.size() < job_chunk_bytes) {
    progress.ended = true;
    progress.stopped = found.exit->stopped;
    progress.timed_out = found.exit->timed_out;
    progress.exit_code = found.exit->code;
    progress.ended_ms_ago =
        (std::chrono::steady_clock::now() - found.exit->time) / std::chrono::milliseconds{1};
    if (exists(scratch_)) progress.kept_folder = working_folder_in(scratch_);
  }
  return progress;
}

}  // namespace troupe::cli
