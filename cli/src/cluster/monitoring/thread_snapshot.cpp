#include "cluster/monitoring/thread_snapshot.hpp"

#include <troupe/runtime/error.hpp>

#include "cluster/files.hpp"
#include "system/kernel_files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <thread>

namespace troupe::cli {
namespace {

constexpr std::size_t largest_stack_read = std::size_t{256} << 10U;
/// A function may keep values this far below the stack pointer, and has saved registers there as it returns.
constexpr std::uint64_t red_zone = 128;
constexpr std::size_t max_threads_read = 256;
constexpr std::size_t longest_problem = 300;
constexpr std::chrono::seconds time_to_stop_thread{1};
constexpr std::chrono::seconds time_for_all_threads{3};

using Deadline = std::chrono::steady_clock::time_point;

/// Returns the signal that was about to be delivered, or 0. The node may be the thread's real parent, so this
/// never takes an exit status away.
int await_trap(int thread) {
  const Deadline deadline = std::chrono::steady_clock::now() + time_to_stop_thread;
  while (true) {
    siginfo_t event{};
    const int flags = WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL;
    if (waitid(P_PID, static_cast<id_t>(thread), &event, flags) != 0) throw_errno("cannot wait for it");
    if (event.si_pid != 0 && event.si_code != CLD_TRAPPED) throw IoError{"it has ended"};
    if (event.si_pid != 0) return event.si_status >> 8 == PTRACE_EVENT_STOP ? 0 : event.si_status;
    if (std::chrono::steady_clock::now() > deadline) throw Timeout{"it is stuck in the kernel"};
    std::this_thread::sleep_for(std::chrono::microseconds{200});
  }
}

ThreadSnapshot copy_thread(int thread) {
  if (ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0 ||
      ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr) != 0)
    throw_errno("ptrace is refused, as it is under a debugger or by kernel.yama.ptrace_scope");
  const Descriptor memory{fmt::format("/proc/{}/mem", thread), O_RDONLY};
  ThreadSnapshot snapshot{.stack = std::string(largest_stack_read, '\0')};
  const long signal = await_trap(thread);
  user_regs_struct r{};
  ptrace(PTRACE_GETREGS, thread, nullptr, &r);
  snapshot.stack_start = r.rsp - red_zone;
  const ssize_t count = pread(memory.get(), snapshot.stack.data(), largest_stack_read,
                              static_cast<off_t>(snapshot.stack_start));
  ptrace(PTRACE_DETACH, thread, nullptr, signal);

  snapshot.stack.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  int number = 0;
  for (const std::uint64_t value : {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10,
                                    r.r11, r.r12, r.r13, r.r14, r.r15, r.rip})
    snapshot.registers[number++] = value;
  return snapshot;
}

/// Only what its stack would not show.
std::string_view state_in(std::string_view stat) {
  const std::string_view state = stat.substr(std::min(stat.rfind(") "), stat.size()));
  if (state.starts_with(") T")) return ", stopped";
  return state.starts_with(") D") ? ", waiting for a device" : "";
}

}  // namespace

ThreadSnapshots snapshot_threads(int pid) {
  constexpr auto own_threads = std::to_array<std::string_view>({"troupe-io", "troupe-rejoin"});
  const Deadline deadline = std::chrono::steady_clock::now() + time_for_all_threads;
  ThreadSnapshots found;
  std::error_code gone;
  for (std::filesystem::directory_iterator next{fmt::format("/proc/{}/task", pid), gone}; next != end(next);
       next.increment(gone)) {
    const int thread = std::stoi(next->path().filename());
    std::string name = detail::read_kernel_file(next->path() / "comm");
    if (name.ends_with('\n')) name.pop_back();
    if (std::ranges::count(own_threads, name) > 0) continue;
    if (found.threads.size() == max_threads_read || std::chrono::steady_clock::now() > deadline) {
      found.problem +=
          fmt::format("{}only {} threads were read", found.problem.empty() ? "" : "; ", found.threads.size());
      break;
    }
    const std::string title = fmt::format("thread {} ({}){}", thread, name,
                                          state_in(detail::read_kernel_file(next->path() / "stat")));
    try {
      // When a tracing thread ends, the kernel lets go of what it traced, in whatever state that was left.
      found.threads.emplace_back(std::async(std::launch::async, copy_thread, thread).get()).title = title;
    } catch (const std::exception& error) {
      if (found.problem.size() < longest_problem)
        found.problem +=
            fmt::format("{}cannot read {}: {}", found.problem.empty() ? "" : "; ", title, error.what());
    }
  }
  if (found.threads.empty() && found.problem.empty()) found.problem = "it has ended";
  return found;
}

}  // namespace troupe::cli
