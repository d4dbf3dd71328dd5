#include "supervisor.hpp"

#include <troupe/runtime/registry.hpp>

#include "commands.hpp"
#include "shepherd.hpp"
#include "text.hpp"
#include "zip.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace troupe::cli {
namespace {

constexpr int watch_ms = 100;
constexpr std::size_t progress_bytes = 1 << 16;

std::string with_node_variables(std::string value) {
  for (std::size_t start = 0; (start = value.find("${", start)) != std::string::npos;) {
    const std::size_t end = value.find('}', start);
    if (end == std::string::npos) break;
    const std::string replacement = variable(value.substr(start + 2, end - start - 2).c_str()).value_or("");
    value.replace(start, end + 1 - start, replacement);
    start += replacement.size();
  }
  return value;
}

}  // namespace

const Registry& cluster_code() {
  static const Registry code = [] {
    Registry registry;
    registry.add_actor<JobSupervisor>("JobSupervisor")
        .add<&JobSupervisor::node>("node")
        .add<&JobSupervisor::start>("start")
        .add<&JobSupervisor::watch>("watch");
    return registry;
  }();
  return code;
}

std::uint32_t JobSupervisor::node(Context& context) const {
  return static_cast<std::uint32_t>(context.node());
}

void JobSupervisor::start(const JobLaunch& launch) {
  adopt_orphans();
  // The environment is the head's, whose temporary folder this machine may lack.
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
    for (const auto& [name, value] : launch.variables) for_job[name] = with_node_variables(value);

    Pipe lifeline = make_pipe();
    Pipe output = make_pipe();
    Program shepherd{.arguments = {"/proc/self/exe", "shepherd", scratch_, std::to_string(launch.grace_ms),
                                   launch.command},
                     .descriptors = {{STDIN_FILENO, lifeline.reader.get()},
                                     {STDOUT_FILENO, output.writer.get()},
                                     {STDERR_FILENO, output.writer.get()}},
                     .own_session = true};
    for (const auto& [name, value] : for_job)
      shepherd.environment[std::string{job_variable_prefix} + name] = value;
    shepherd_ = start_program(shepherd);
    exited_ = watch_process(shepherd_);
    if (exited_.get() < 0) throw_errno("cannot watch the job's command");
    lifeline_ = std::move(lifeline.writer);
    output_ = std::move(output.reader);
    fcntl(output_.get(), F_SETFL, O_NONBLOCK);
  } catch (const std::exception&) {
    remove_all(scratch_);
    throw;
  }
}

JobProgress JobSupervisor::watch(bool stop) {
  if (stop) lifeline_ = {};
  std::array<pollfd, 2> watched{
      {{.fd = exited_.get(), .events = POLLIN}, {.fd = output_.get(), .events = POLLIN}}};
  poll(watched.data(), watched.size(), watch_ms);
  // The shepherd has descendants left only if it was killed.
  if (!exit_code_ && watched[0].revents != 0) exit_code_ = exit_code_of(end_descendants({})[shepherd_]);

  JobProgress progress{.output = output_.read(progress_bytes), .metrics = metrics_.read(progress_bytes)};
  if (exit_code_ && progress.output.size() < progress_bytes && progress.metrics.size() < progress_bytes) {
    progress.ended = true;
    progress.exit_code = *exit_code_;
    if (exists(scratch_)) progress.kept_folder = working_folder_in(scratch_);
  }
  return progress;
}

}  // namespace troupe::cli
