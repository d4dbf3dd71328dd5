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
  const char* metric_name = "loss";  ///< If `loss` holds another metric.
};

/// A bar with some statistics after it. On a terminal of `columns`, one line is redrawn. With none, a line is
/// added every few seconds.
class ProgressLine {
 public:
  explicit ProgressLine(std::optional<std::size_t> columns) : columns_{columns} {}

  /// Says that `seconds` have passed. Returns whether it is time to draw, as it is at first.
  [[nodiscard]] bool is_due_after(double seconds);
  [[nodiscard]] std::string draw(std::uint64_t done, std::uint64_t total, const std::string& stats,
                                 double seconds_left);
  /// What to print before any other message.
  [[nodiscard]] std::string interrupt();

 private:
  std::optional<std::size_t> columns_;
  bool line_open_ = false;
  double unshown_seconds_ = std::numeric_limits<double>::infinity();
};

/// Turns a run's steps into text for standard error. Its only clock is the steps' own times.
class ProgressBar {
 public:
  ProgressBar(std::uint64_t steps, std::optional<std::size_t> columns) : steps_{steps}, line_{columns} {}

  /// What to print now, which is often nothing.
  [[nodiscard]] std::string update(const StepReport& report);
  [[nodiscard]] std::string interrupt() { return line_.interrupt(); }

 private:
  std::uint64_t steps_;
  ProgressLine line_;
  // Exponentially decayed sums.
  double recent_steps_ = 0;
  double recent_seconds_ = 0;
  double recent_tokens_ = 0;
};

struct RowsReport {
  std::uint64_t finished = 0;
  std::uint64_t rows = 0;
  std::uint64_t tokens = 0;
  std::chrono::duration<double> time{};  ///< Since the start.
};

/// The same for the rows of a file.
class RowProgressBar {
 public:
  explicit RowProgressBar(std::optional<std::size_t> columns) : line_{columns} {}

  [[nodiscard]] std::string update(const RowsReport& report);
  [[nodiscard]] std::string interrupt() { return line_.interrupt(); }

 private:
  ProgressLine line_;
  RowsReport start_;  ///< The last report before any token, which counts the rows of an earlier run.
  RowsReport last_;
};

/// The width of the terminal that standard error goes to, if it goes to one that can redraw a line.
[[nodiscard]] std::optional<std::size_t> terminal_columns();

}  // namespace troupe::cli
