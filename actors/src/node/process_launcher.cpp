#include "node/process_launcher.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "bundle/bundle.hpp"
#include "node/memory_monitor.hpp"
#include "origin.hpp"
#include "system/quiet_thread.hpp"

namespace troupe::detail {
namespace {

/// Past this many unprinted chunks of output, a worker's pipes are left to fill.
constexpr int max_untaken = 8;
constexpr std::size_t min_output_remembered = std::size_t{64} << 10U;

void run_from_bundle(Spawn& spawn, const Bundle& bundle, const std::filesystem::path& folder) {
  spawn.executable = folder / bundle.files.at(0).path;
  spawn.prepend_path("LD_LIBRARY_PATH", folder / "lib");
  if (!bundle.start_in.empty()) spawn.set_variable(working_folder_variable, (folder / "work").string());
  if (!bundle.start_in.empty() || access(spawn.folder.c_str(), X_OK) != 0)
    spawn.folder = folder / bundle.start_in;
}

}  // namespace

ProcessLauncher::ProcessLauncher(std::string folder, std::string node_endpoint, std::string token,
                                 std::string host)
    : folder_{std::move(folder)},
      node_endpoint_{std::move(node_endpoint)},
      token_{std::move(token)},
      host_{std::move(host)} {}

ProcessLauncher::~ProcessLauncher() { stop(); }

void ProcessLauncher::start(Transport& to_node, std::optional<std::uint64_t> memory_limit) {
  watcher_ = quiet_thread("troupe-watch", [this, &to_node] { watch(to_node); });
  memory_watcher_ = quiet_thread("troupe-memory", [this, memory_limit] { watch_memory(memory_limit); });
}

void ProcessLauncher::stop() {
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
    for (const auto& [address, worker] : workers_) worker.process->child().kill();
    workers_.clear();
  }
  changed_.notify();
  if (watcher_.joinable()) watcher_.join();
  memory_watch_changed_.notify_one();
  if (memory_watcher_.joinable()) memory_watcher_.join();
}

void ProcessLauncher::spare_workers_until(Time time) {
  const std::lock_guard lock{mutex_};
  for (const auto& [address, worker] : workers_) worker.process->spare_until(time);
}

bool ProcessLauncher::has_workers() {
  const std::lock_guard lock{mutex_};
  return !workers_.empty();
}

bool ProcessLauncher::has_programs() {
  const std::lock_guard lock{mutex_};
  return !programs_.empty();
}

void ProcessLauncher::add_job(JobId job, const Program& program, bool from_bundle) {
  const std::lock_guard lock{mutex_};
  HeldProgram& held = programs_[job] = {.program = program};
  if (from_bundle) return;
  held.libraries = HeldLibraries{Spawn{.environment = program.environment}.variable(libraries_variable)};
  held.folder = Fd{open(program.folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
  if (!held.folder) {  //
    // The folder has been removed, but it is still the driver's working folder. `program.path` is
    // /proc/PID/fd/N.
    const auto driver = std::filesystem::path{program.path}.parent_path().parent_path();
    held.folder = Fd{open((driver / "cwd").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
  }
  try {
    held.executable = open_file(program.path, Access::ReadOnly);
  } catch (const Error& error) {
    held.failure = {error.code(), std::string{"the program is out of this node's reach: "} + error.what()};
  }
}

void ProcessLauncher::remove_job(JobId job) {
  const std::lock_guard lock{mutex_};
  programs_.erase(job);
  std::error_code ignored;
  std::filesystem::remove_all(library_folder(job), ignored);
}

std::string ProcessLauncher::library_folder(JobId job) const {
  return fmt::format("{}/libraries.{}.{}", folder_, getpid(), process_id(job.driver));
}

void ProcessLauncher::launch(const Launch& launch) {
  const std::lock_guard lock{mutex_};
  if (stopping_) throw Disconnected{"the node is stopping"};
  const auto& [program, executable, libraries, folder, failure] = programs_.at(launch.job);
  if (failure) failure->raise();

  Spawn spawn{path_for_others(executable), program.arguments, program.environment, program.folder};
  spawn.unset_variable(libraries_variable);
  libraries.link_replaced(spawn, library_folder(launch.job));
  if (folder && access(spawn.folder.c_str(), X_OK) != 0) spawn.folder = path_for_others(folder);
  if (!launch.bundle_folder.empty()) run_from_bundle(spawn, program.bundle, launch.bundle_folder);
  if (!token_.empty()) spawn.set_variable(token_variable, token_);
  spawn.set_variable("TROUPE_NODE_HOST", host_);
  spawn.set_variable("TROUPE_NODE_TMPDIR", temporary_folder_);
  if (!program.prefix.empty()) {
    spawn.arguments.front() = std::exchange(spawn.executable, program.prefix.front());
    spawn.arguments.insert(spawn.arguments.begin(), program.prefix.begin(), program.prefix.end());
  }
  spawn.set_variable(role_variable,
                     fmt::format("worker {} {} {}", troupe::to_string(launch.worker.node),
                                 static_cast<std::uint32_t>(launch.worker.slot), node_endpoint_));
  spawn.set_variable("CUDA_VISIBLE_DEVICES", fmt::format("{}", fmt::join(launch.gpus, ",")));
  const Time started = std::chrono::steady_clock::now();
  auto process = std::make_unique<WorkerProcess>(launch, std::move(spawn), serve_until_);
  WorkerSummary summary{launch.worker,
                        process->child().pid(),
                        started,
                        origin_of(program),
                        launch.hosts_actors ? launch.label : "",
                        launch.gpus};
  workers_[launch.worker] = {std::move(process), std::move(summary)};
  changed_.notify();
  if (workers_.size() == 1) memory_watch_changed_.notify_one();
}

void ProcessLauncher::kill(Address worker) {
  const std::lock_guard lock{mutex_};
  if (const auto found = workers_.find(worker); found != workers_.end())
    found->second.process->child().kill();
}

bool ProcessLauncher::limit_memory(Address worker, std::uint64_t bytes) {
  const std::lock_guard lock{mutex_};
  if (const auto found = workers_.find(worker); found != workers_.end())
    found->second.process->limit_memory(bytes);
  return true;
}

void ProcessLauncher::set_unleased(Address worker, bool unleased) {
  const std::lock_guard lock{mutex_};
  if (const auto found = workers_.find(worker); found != workers_.end())
    found->second.process->set_unleased(unleased);
}

void ProcessLauncher::output_taken(Address worker) {
  const std::lock_guard lock{mutex_};
  const auto found = workers_.find(worker);
  if (found != workers_.end() && found->second.untaken-- == max_untaken) changed_.notify();
}

std::vector<WorkerSummary> ProcessLauncher::workers() {
  const std::lock_guard lock{mutex_};
  std::vector<WorkerSummary> all;
  for (const auto& [address, worker] : workers_)
    all.emplace_back(worker.summary).running = worker.process->running_call();
  return all;
}

std::string ProcessLauncher::recent_output() {
  const std::lock_guard lock{mutex_};
  return recent_output_;
}

void ProcessLauncher::remember_output(std::string_view source, std::string_view text) {
  recent_output_.append("(").append(source).append(") ").append(text).append("\n");
  if (recent_output_.size() > 2 * min_output_remembered)
    recent_output_.erase(0, recent_output_.rfind('\n', recent_output_.size() - min_output_remembered) + 1);
}

void ProcessLauncher::allow_serving(Time time) {
  const std::lock_guard lock{mutex_};
  serve_until_ = time;
  for (const auto& [address, worker] : workers_) worker.process->allow_serving(time);
}

void ProcessLauncher::watch(Transport& to_node) {
  std::unique_lock lock{mutex_};
  while (!stopping_) {
    // Three entries for each worker, then the eventfd.
    std::vector<Address> addresses;
    std::vector<pollfd> watched;
    for (const auto& [address, worker] : workers_) {
      addresses.push_back(address);
      watched.push_back({.fd = worker.process->child().exit_signal().get(), .events = POLLIN});
      for (const int output : worker.process->outputs()) {
        watched.push_back({.fd = worker.untaken < max_untaken ? output : -1, .events = POLLIN});
      }
    }
    watched.push_back({.fd = changed_.descriptor(), .events = POLLIN});
    lock.unlock();
    poll(watched.data(), watched.size(), -1);
    changed_.clear();
    lock.lock();
    for (std::size_t i = 0; i < addresses.size() && !stopping_; ++i) {
      const bool exited = watched[3 * i].revents != 0;
      if (exited || watched[(3 * i) + 1].revents != 0 || watched[(3 * i) + 2].revents != 0) {
        collect_output_and_exit(addresses[i], exited, to_node);
      }
    }
  }
}

void ProcessLauncher::collect_output_and_exit(Address address, bool exited, Transport& to_node) {
  const auto node = node_at(address.node);
  Watched& worker = workers_.at(address);
  Log output{worker.process->read_output(), address};
  std::optional<ProcessGone> gone;
  if (exited) gone = worker.process->finish(output.records);
  for (const LogRecord& record : output.records) remember_output(record.source, record.text);
  if (gone && gone->culprit && !is_job(worker.summary.actor)) remember_output("troupe", gone->report);
  if (!output.records.empty()) {
    ++worker.untaken;
    to_node.send(node, output);
  }
  if (!gone) return;
  unlink(process_endpoint(folder_, address).c_str());
  unlink(array_endpoint(folder_, address).c_str());
  if (const std::optional<Victim>& victim = worker.process->memory_stop())
    to_node.send(node, WorkerOutOfMemory{address, victim->crowded});
  workers_.erase(address);
  to_node.send(node, WorkerExited{std::move(*gone)});
}

void ProcessLauncher::watch_memory(std::optional<std::uint64_t> limit) {
  MemoryMonitor monitor{limit};
  Time checked;
  std::unique_lock lock{mutex_};
  while (true) {
    memory_watch_changed_.wait(lock, [this] { return stopping_ || !workers_.empty(); });
    if (stopping_) return;
    const bool busy =
        std::ranges::any_of(workers_, [](const auto& entry) { return entry.second.process->is_busy(); });
    const Time now = std::chrono::steady_clock::now();
    if (const Time due = checked + monitor.pause(busy); now < due) {
      memory_watch_changed_.wait_until(
          lock, std::min(due, now + MemoryMonitor::busy_check_interval(workers_.size())));
      continue;
    }
    std::vector<WorkerMemory> workers;
    workers.reserve(workers_.size());
    for (const auto& [address, worker] : workers_) workers.push_back(worker.process->memory());
    lock.unlock();
    std::vector<Victim> victims = monitor.check(std::move(workers));
    lock.lock();
    checked = std::chrono::steady_clock::now();
    for (Victim& victim : victims) {
      if (const auto found = workers_.find(victim.worker); found != workers_.end())
        found->second.process->stop_for_memory(std::move(victim));
    }
  }
}

}  // namespace troupe::detail
