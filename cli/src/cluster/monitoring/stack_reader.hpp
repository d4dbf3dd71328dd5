#pragma once

#include <troupe/actors/monitoring.hpp>

#include "command.hpp"

#include <span>

namespace troupe::cli {

/// The stacks of a process's threads and of those fibers, with names from its files on this machine. Stacks
/// that are the same are given once. Reports trouble in the result instead of throwing.
[[nodiscard]] ProcessStacks read_process_stacks(int pid, std::span<const detail::FiberSnapshot> fibers);

/// `unwind PID FILE`: the process in which `read_process_stacks` uses libdw.
int run_unwind(Arguments arguments);

}  // namespace troupe::cli
