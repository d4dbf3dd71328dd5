#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

namespace troupe::cli {

struct StepReport {
  std::uint64_t step = 0;
  double loss = 0;
  double tokens_per_s = 0;
  std::chrono::duration<double> time{};
};

/// Turns a run's steps into text for standard error. Its only clock is the steps' own times.
class ProgressBar {
 public:
  /// On a terminal of `columns`, one line is redrawn. With none, a line is added every few seconds.
  ProgressBar(std::uint64_t steps, std::optional<std::size_t> columns) : steps_{steps}, columns_{columns} {}

  /// What to print now, which is often nothing.
  [[nodiscard]] std::string update(const StepReport& report);
  /// What to print before any other message.
  [[nodiscard]] std::string interrupt();

 private:
  std::uint64_t steps_;
  std::optional<std::size_t> columns_;
  bool line_open_ = false;
  double unshown_seconds_ = std::numeric_limits<double>::infinity();  ///< So the first step is shown.
  // Sums in which each step counts a little less than the next.
  double recent_steps_ = 0;
  double recent_seconds_ = 0;
  double recent_tokens_ = 0;
};

/// The width of the terminal that standard error goes to, if it goes to one that can redraw a line.
[[nodiscard]] std::optional<std::size_t> terminal_columns();

}  // namespace troupe::cli
