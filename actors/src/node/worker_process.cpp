#include "node/worker_process.hpp"

#include <cxxabi.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <memory>
#include <sstream>

#include "listings.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t longest_line = 65536;
constexpr std::size_t lines_in_report = 10;
constexpr std::size_t longest_report_line = 300;

/// Turns the crash handler's lines into text, down to where Troupe called the user's code.
std::string readable_stack(std::string_view recorded) {
  std::string text;
  std::size_t through_own_frames = 0;  // The standard library's frames below those are Troupe's plumbing.
  std::istringstream lines{std::string{recorded}};
  std::string symbol;
  std::string place;
  while (std::getline(lines, symbol, '\t') && std::getline(lines, place)) {
    const std::unique_ptr<char, decltype(&std::free)> demangled{
        symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr) : nullptr,
        &std::free};
    const std::string_view name = demangled ? demangled.get() : symbol.c_str();
    if (name.find("troupe::detail::run_c") != std::string::npos ||
        name.find("troupe::detail::call_callee") != std::string::npos ||
        place.find("troupe/runtime/registry.hpp") != std::string::npos)
      break;
    text +=
        fmt::format("\n    {}{}{}", name.substr(0, longest_report_line), place.empty() ? "" : " at ", place);
    if (place.find("/include/c++/") == std::string::npos) through_own_frames = text.size();
  }
  return text.substr(0, through_own_frames);
}

}  // namespace

WorkerProcess::WorkerProcess(const Launch& launch, Spawn spawn, Time serve_until)
    : address_{launch.worker}, actor_{launch.hosts_actors ? launch.label : ""} {
  const Fd page_file = shared_memory("troupe-status", sizeof(StatusPage));
  page_ = Mapping{page_file, sizeof(StatusPage), Access::ReadWrite};
  allow_serving(serve_until);
  spawn.descriptors[status_page_descriptor] = page_file.get();

  std::array<Fd, 2> write_ends;
  for (std::size_t i = 0; i < streams_.size(); ++i) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe for a worker");
    streams_[i].pipe = Fd{ends[0]};
    write_ends[i] = Fd{ends[1]};
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    spawn.descriptors[static_cast<int>(i) + STDOUT_FILENO] = ends[1];
  }
  child_.emplace(spawn);
  source_ = fmt::format("{} pid={} node={}", launch.label, child_->pid(), troupe::to_string(address_.node));
}

void WorkerProcess::allow_serving(Time time) const {
  page().serve_until = time.time_since_epoch().count();
  if (page().paused) child_->signal(SIGCONT);
}

void WorkerProcess::spare_until(Time time) const { page().spared_until = time.time_since_epoch().count(); }

std::optional<TaskInfo> WorkerProcess::running_call() const {
  const ObjectId call = page().running;
  if (!call) return std::nullopt;
  return TaskInfo{to_string(call), std::string{text_in(page().running_name)}, address_.node, child_->pid()};
}

WorkerMemory WorkerProcess::memory() const {
  const bool busy = is_busy();
  return {.address = address_,
          .pid = child_->pid(),
          .hosts_actors = !actor_.empty(),
          .name = actor_.empty() && busy ? std::string{text_in(page().running_name)} : actor_,
          .busy = busy,
          .unleased = unleased_,
          .stopped = memory_stop_.has_value(),
          .limit = memory_limit_,
          .bytes = memory_stop_ ? memory_stop_->bytes : 0};
}

void WorkerProcess::stop_for_memory(Victim victim) {
  memory_stop_ = std::move(victim);
  child_->kill();
}

std::vector<LogRecord> WorkerProcess::read_output() {
  std::vector<LogRecord> records;
  for (Output& output : streams_) read_from(output, records);
  return records;
}

bool WorkerProcess::read_from(Output& output, std::vector<LogRecord>& records) {
  if (!output.pipe) return false;
  std::array<char, 65536> chunk;  // NOLINT(*-member-init): read fills it.
  // NOLINTNEXTLINE(*.BlockInCriticalSection): the pipe does not block.
  const ssize_t count = ::read(output.pipe.get(), chunk.data(), chunk.size());
  if (count == 0) output.pipe = Fd{};
  if (count <= 0) return false;
  for (const char letter : std::string_view{chunk.data(), static_cast<std::size_t>(count)}) {
    if (letter != '\n') output.partial += letter;
    if (letter == '\n' || output.partial.size() >= longest_line) end_line(output, records);
  }
  return true;
}

void WorkerProcess::end_line(Output& output, std::vector<LogRecord>& records) {
  last_lines_.push_back(output.partial.substr(0, longest_report_line));
  if (last_lines_.size() > lines_in_report) last_lines_.pop_front();
  records.push_back({output.kind, source_, std::exchange(output.partial, {})});
}

ProcessGone WorkerProcess::finish(std::vector<LogRecord>& records) {
  const std::string& ending = child_->finish();
  std::string report =
      fmt::format("worker pid {} on node {} {}", child_->pid(), troupe::to_string(address_.node),
                  memory_stop_ ? "was stopped by the memory monitor" : ending);
  for (Output& output : streams_) {
    // Bounded, because something that the worker started may have kept the pipe.
    for (int round = 0; round < 32 && read_from(output, records); ++round) {
    }
    if (!output.partial.empty()) end_line(output, records);
  }
  const StatusPage& status = page();
  if (status.running) report += fmt::format(" while running {}", text_in(status.running_name));
  if (memory_stop_) report += ": " + memory_stop_->why;
  if (const std::string stack = readable_stack(text_in(status.stack)); !stack.empty())
    report += "\n  stack:" + stack;
  if (!last_lines_.empty()) report += "\n  last output:";
  for (const std::string& line : last_lines_) report += "\n    " + line;
  return {.process = address_, .culprit = status.running, .report = std::move(report)};
}

}  // namespace troupe::detail
