#include "node/thread_launcher.hpp"

#include <unistd.h>

#include <cerrno>
#include <utility>

#include "listings.hpp"

namespace troupe::detail {

ThreadLauncher::ThreadLauncher(CodeTable code, std::string folder, std::string node_endpoint,
                               const EventFd& wakeup)
    : code_{std::move(code)},
      folder_{std::move(folder)},
      node_endpoint_{std::move(node_endpoint)},
      wakeup_{wakeup} {}

ThreadLauncher::~ThreadLauncher() {
  for (const auto& [address, worker] : workers_) worker.cut_off();
}

std::string ThreadLauncher::own_path() { return "/proc/" + std::to_string(getpid()) + "/exe"; }

std::vector<ProcessGone> ThreadLauncher::take_exits() {
  std::erase_if(workers_, [&](const auto& entry) {
    const bool ended = entry.second.has_ended();
    if (ended) unlink(process_endpoint(folder_, entry.first).c_str());
    return ended;
  });
  const std::lock_guard lock{mutex_};
  return std::exchange(exits_, {});
}

void ThreadLauncher::add_job(JobId job, const Program& program, bool /*from_bundle*/) {
  if (program.path == own_path()) own_jobs_.insert(job);
}

void ThreadLauncher::launch(const Launch& launch) {
  if (!own_jobs_.contains(launch.job)) {
    throw Unsupported{"this cluster's workers are threads of the program that embeds it, and run no other"};
  }
  workers_.try_emplace(launch.worker, code_, node_endpoint_, launch.worker, [this](ProcessGone gone) {
    const std::lock_guard lock{mutex_};
    exits_.push_back(std::move(gone));
    wakeup_.notify();
  });
}

void ThreadLauncher::kill(Address worker) {
  if (const auto found = workers_.find(worker); found != workers_.end()) found->second.cut_off();
}

std::vector<WorkerSummary> ThreadLauncher::workers() {
  std::vector<WorkerSummary> all;
  for (auto& [address, worker] : workers_) {
    WorkerSummary& summary = all.emplace_back(WorkerSummary{address, getpid()});
    summary.origin.program = program_invocation_short_name;
    if (const auto call = worker.running_call())
      summary.running = {to_string(call->id), call->name, address.node, getpid()};
  }
  return all;
}

}  // namespace troupe::detail
