#pragma once

#include "files.hpp"

#include <functional>
#include <string>

namespace troupe::cli {

/// How a head or node tells the command that started it that it is up.
using Ready = std::function<void(const std::string& announcement, const Path& log)>;

/// Runs `serve` in a detached process, and returns once that has called its argument, printing the
/// announcement. From then on the process's output goes to the log. Throws what `serve` threw before. Call it
/// before any thread starts.
void run_in_background(const std::function<void(const Ready&)>& serve);
void run_in_foreground(const std::function<void(const Ready&)>& serve);

/// Holds back SIGTERM, SIGINT and SIGHUP for `await_stop`. Call it before any thread starts.
void hold_stop_signals();
/// Returns on one of those signals, or once `done` is true.
void await_stop(const std::function<bool()>& done);

}  // namespace troupe::cli
