#pragma once

#include <troupe/train/rlhf.hpp>

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace troupe::train::rlhf {

using Notify = std::function<void(const std::string&)>;

struct PhaseJob {
  Phase phase = Phase::Sft;
  std::filesystem::path log;  ///< Appended to. Its folder is made if need be.
  /// What it gives its argument goes to the log and to the user.
  std::function<void(const Notify&)> work;
};

/// As H:MM:SS, to the nearest second.
[[nodiscard]] std::string clock_text(std::chrono::steady_clock::duration time);

/// Runs the jobs in order, and then gives each one's own time and their total. Throws PhaseFailed for the
/// first that fails, whose log then ends with the cause.
void run_phases(const std::vector<PhaseJob>& jobs, const Clock& clock, const Notify& notify);

}  // namespace troupe::train::rlhf
