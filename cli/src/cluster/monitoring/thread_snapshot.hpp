#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace troupe::cli {

/// A thread's or a fiber's registers and stack at one moment.
struct ThreadSnapshot {
  std::string title;
  std::map<int, std::uint64_t> registers;  ///< By their DWARF numbers.
  std::uint64_t stack_start = 0;           ///< The address of the first byte of `stack`.
  std::string stack;
};

/// DWARF's numbers on x86-64.
inline constexpr int frame_pointer_register = 6;
inline constexpr int stack_pointer_register = 7;
inline constexpr int program_counter_register = 16;

struct ThreadSnapshots {
  std::vector<ThreadSnapshot> threads;
  std::string problem;  ///< With the threads that could not be read.
};

/// Stops each thread of a process in turn, just long enough to copy it. Unlike a signal, that cuts no sleep
/// short, but epoll_wait and a few other calls return EINTR. Troupe's own idle threads are left out.
[[nodiscard]] ThreadSnapshots snapshot_threads(int pid);

}  // namespace troupe::cli
