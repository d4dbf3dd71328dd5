#pragma once

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <thread>

namespace troupe::testing {

/// Whether a signal has stopped every thread of the process. Throws if there is no such process.
inline bool has_stopped(int pid) {
  for (const auto& thread : std::filesystem::directory_iterator{"/proc/" + std::to_string(pid) + "/task"}) {
    std::string status;  // "id (name) T ...", and a name can hold anything.
    std::getline(std::ifstream{thread.path() / "stat"}, status, '\0');
    const std::size_t name_end = status.rfind(") ");
    if (name_end == std::string::npos || status[name_end + 2] != 'T') return false;
  }
  return true;
}

/// Sends SIGSTOP, and waits until the process has stopped: its threads run on for a moment after `kill`
/// returns. A failure is an exception, so workers and forked children can call this too.
inline void freeze(int pid) {
  if (kill(pid, SIGSTOP) != 0) throw std::runtime_error{"cannot stop process " + std::to_string(pid)};
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{30};
  while (!has_stopped(pid)) {
    if (std::chrono::steady_clock::now() > deadline)
      throw std::runtime_error{"process " + std::to_string(pid) + " has not stopped"};
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
}

}  // namespace troupe::testing
