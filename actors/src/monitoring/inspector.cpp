#include "monitoring/inspector.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "listings.hpp"
#include "node/process_memory.hpp"
#include "origin.hpp"
#include "system/kernel_files.hpp"

namespace troupe::detail {
namespace {

constexpr Duration store_timeout = std::chrono::milliseconds{500};
constexpr Duration process_timeout = std::chrono::seconds{1};
constexpr std::size_t max_processes_read = 16;
/// No further process is begun after it, so that the answer is in time.
constexpr Duration time_to_read_stacks = std::chrono::seconds{4};

StackReader stack_reader = nullptr;

using GpuReadings = std::map<std::string, gpu::Reading>;

std::optional<double> mean_load(const GpuReadings& readings, const std::vector<std::string>& uuids) {
  double sum = 0;
  int count = 0;
  for (const auto& [uuid, reading] : readings) {
    if (!reading.load_percent || std::ranges::count(uuids, uuid) == 0) continue;
    sum += *reading.load_percent;
    ++count;
  }
  return count > 0 ? std::optional{sum / count} : std::nullopt;
}

std::uint64_t gpu_bytes_of(const GpuReadings& readings, const std::vector<int>& pids) {
  std::uint64_t sum = 0;
  for (const auto& [uuid, reading] : readings) {
    for (const auto& [pid, bytes] : reading.bytes_by_pid)
      sum += std::ranges::count(pids, pid) > 0 ? bytes : 0;
  }
  return sum;
}

ProcessUsage describe_worker(const WorkerSummary& worker) {
  ProcessUsage process{process_id(worker.address), worker.address.node, worker.pid, ProcessUsage::Role::Tasks,
                       worker.origin};
  if (is_job(worker.actor)) {
    process.role = ProcessUsage::Role::Job;
    process.origin = {.job = worker.actor.substr(job_prefix.size())};
    return process;
  }
  if (!worker.actor.empty()) process.role = ProcessUsage::Role::Actors;
  process.actor_type = worker.actor;
  if (worker.running) process.running = worker.running->name;
  return process;
}

/// Keeps a node's listing within bounds. The calls that have started stay in any case.
void limit_calls(std::vector<ProcessReport>& processes) {
  std::size_t listed = 0;
  for (ProcessReport& process : processes) {
    ProcessState& state = process.state;
    std::erase_if(state.calls, [&](const OpenCall& call) {
      const bool has_started = call.is_from_worker && call.state != CallState::Queued;
      if (has_started || ++listed <= longest_listing) return false;
      state.calls_left_out += call.is_from_worker ? 0 : 1;
      return true;
    });
  }
}

}  // namespace

void set_stack_reader(StackReader reader) { stack_reader = reader; }

InspectorActor::InspectorActor(Transport& transport, Clock& clock, Launcher& launcher,
                               std::vector<std::string> gpus)
    : transport_{transport},
      clock_{clock},
      launcher_{launcher},
      watcher_{transport},
      gather_{transport, clock},
      gpus_{std::move(gpus)},
      started_{clock.now()} {
  transport_.send(monitor_address, InspectorStarted{});
}

void InspectorActor::on_frame(const Frame& frame) {
  dispatch(InspectorInbox{}, frame, *this, gather_);
  for (const ProcessGone& gone : watcher_.deaths_in(frame)) {
    registered_.erase(gone.process);
    gather_.on_gone(gone.process);
  }
}

void InspectorActor::on(Address from, ProcessStarted message) {
  registered_[from] = {std::move(message), clock_.now()};
  watcher_.watch(from);
}

InspectorActor::Measured InspectorActor::measure() {
  const Time start = clock_.now();
  Measured measured;
  NodeUsage& node = measured.report.usage;
  node.node = transport_.self().node;
  GpuReadings readings;
  for (const std::string& uuid : gpus_) {
    const gpu::Reading& reading = readings[uuid] = gpu_meter_.read(uuid);
    node.gpus.push_back({uuid, reading.load_percent, reading.used_bytes, reading.total_bytes});
  }

  ProcessTotals all;
  std::set<int> worker_pids;
  for (const WorkerSummary& worker : launcher_.workers()) {
    ProcessUsage process = describe_worker(worker);
    if (worker.pid != getpid()) {  // Threads cannot be told apart.
      const std::vector<int> pids = process_tree(worker.pid);
      const ProcessTotals totals = ProcessTotals::of(pids);
      process.usage = meter_.measure(worker.address, totals, worker.started, clock_.now());
      process.usage.gpu_percent = mean_load(readings, worker.gpus);
      process.usage.gpu_memory_bytes = gpu_bytes_of(readings, pids);
      all += totals;
      worker_pids.insert(worker.pid);
    }
    measured.running.push_back(process.role == ProcessUsage::Role::Job ? std::nullopt : worker.running);
    measured.addresses.push_back(worker.address);
    measured.report.processes.push_back({std::move(process)});
  }
  add_drivers(measured);

  all +=
      ProcessTotals::of(process_tree(getpid(), [&](int, int child) { return !worker_pids.contains(child); }));
  node.usage = meter_.measure(transport_.self(), all, started_, clock_.now());
  node.usage.gpu_percent = mean_load(readings, gpus_);
  for (const GpuUsage& gpu : node.gpus) node.usage.gpu_memory_bytes += gpu.used_bytes;
  if (!machine_) machine_.emplace();
  const std::vector<MemoryBound> bounds = machine_->memory_bounds();
  if (!bounds.empty()) node.machine = std::ranges::min(bounds, {}, &MemoryBound::available);
  meter_.forget_before(start);
  return measured;
}

void InspectorActor::add_drivers(Measured& measured) {
  for (const auto& [address, driver] : registered_) {
    if (!address.is_driver()) continue;
    const ProcessStarted& self = driver.self;
    ProcessReport process{
        {process_id(address), address.node, self.pid, ProcessUsage::Role::Driver, self.origin},
        self.origin.job.empty()};
    if (process.is_measured) {
      ProcessTotals totals = ProcessTotals::of({&self.pid, 1});
      totals.reaped_cpu = {};
      // It may have run long before it joined, and that is no part of its present load.
      const Time now = clock_.now();
      process.usage.usage = meter_.measure(address, totals, std::min(driver.since, now - totals.cpu), now);
    }
    measured.running.emplace_back();
    measured.addresses.push_back(address);
    measured.report.processes.push_back(std::move(process));
  }
}

void InspectorActor::on(Address from, const InspectNode& message) {
  const auto finish = [this, from, message](const StoreStats& store, const ScatterGather::Replies& states) {
    Measured measured = measure();
    measured.report.usage.store = store;
    for (std::size_t i = 0; i < measured.addresses.size(); ++i) {
      ProcessState& state = measured.report.processes[i].state;
      if (const auto reply = states.find(measured.addresses[i]); reply != states.end()) {
        state = wire::decode<ProcessState>(reply->second.answer);
      } else if (const auto& call = measured.running[i]; call && message.depth == InspectionDepth::Calls) {
        // It is frozen, or of an earlier release, but its status page still tells this much.
        state.calls.push_back({parse_id(call->id), call->name, {}, CallState::Running, true});
      }
    }
    limit_calls(measured.report.processes);
    transport_.answer(from, message, measured.report);
  };
  const auto ask_processes = [this, finish, depth = message.depth](const ScatterGather::Replies& stores) {
    const StoreStats store =
        stores.empty() ? StoreStats{} : wire::decode<StoreStats>(stores.begin()->second.answer);
    std::vector<Address> processes;
    if (depth != InspectionDepth::Usage) {
      for (const auto& [address, process] : registered_) processes.push_back(address);
    }
    gather_.ask(processes, InspectProcess{.with_calls = depth == InspectionDepth::Calls}, process_timeout,
                std::bind_front(finish, store));
  };
  gather_.ask(std::vector{store_at(transport_.self().node)}, AskStoreStats{}, store_timeout, ask_processes);
}

/// Empty unless `pid` is one of the node's own.
std::vector<int> InspectorActor::processes_under(int pid) {
  for (const WorkerSummary& worker : launcher_.workers()) {
    if (worker.pid != pid) continue;
    std::vector<int> pids = process_tree(pid);
    if (!is_job(worker.actor)) return pids;
    // A job's command comes after its supervisor, its shepherd and mostly a shell.
    const bool has_shell =
        pids.size() > 3 && read_kernel_file(fmt::format("/proc/{}/comm", pids[2])) == "sh\n";
    if (pids.size() > 2) pids.erase(pids.begin(), pids.begin() + (has_shell ? 3 : 2));
    return pids;
  }
  const bool is_driver =
      std::ranges::any_of(registered_, [&](const auto& entry) { return entry.second.self.pid == pid; });
  return is_driver ? std::vector{pid} : std::vector<int>{};
}

void InspectorActor::on(Address from, const ReadStacks& message) {
  const std::string node = "node " + troupe::to_string(transport_.self().node);
  if (stack_reader == nullptr) {
    transport_.refuse(from, message.ticket,
                      {ErrorCode::Unsupported, node + " cannot read stacks: it was not started by `troupe`"});
    return;
  }
  const std::vector<int> pids = processes_under(message.pid);
  if (pids.empty()) {
    transport_.refuse(
        from, message.ticket,
        {ErrorCode::NotFound, fmt::format("{} has no worker or driver with pid {}", node, message.pid)});
    return;
  }
  std::vector<Address> processes;
  std::map<int, Address> address_of;
  for (const auto& [address, process] : registered_) {
    if (std::ranges::count(pids, process.self.pid) == 0) continue;
    processes.push_back(address);
    address_of[process.self.pid] = address;
  }
  gather_.ask(processes, ListFibers{}, process_timeout, [=, this](const ScatterGather::Replies& replies) {
    const Time deadline = clock_.now() + time_to_read_stacks;
    std::vector<ProcessStacks> found;
    for (const int pid : pids) {
      if (found.size() >= max_processes_read || clock_.now() > deadline) {
        found.push_back({.pid = pid,
                         .problem = found.size() >= max_processes_read
                                        ? fmt::format("only {} processes are read", max_processes_read)
                                        : "the others took too long"});
        continue;
      }
      const auto address = address_of.find(pid);
      const auto reply = address != address_of.end() ? replies.find(address->second) : replies.end();
      const auto fibers = reply != replies.end() ? wire::decode<ListFibers::Response>(reply->second.answer)
                                                 : ListFibers::Response{};
      ProcessStacks& stacks = found.emplace_back(stack_reader(pid, fibers));
      if (address != address_of.end() && reply == replies.end() && stacks.problem.empty())
        stacks.problem = "it does not answer, so its waiting fibers are missing";
    }
    transport_.answer(from, message, found);
  });
}

void InspectorActor::on(Address from, const ReadNodeOutput& message) {
  transport_.answer(from, message, launcher_.recent_output());
}

}  // namespace troupe::detail
