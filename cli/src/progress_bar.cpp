#include "progress_bar.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

namespace troupe::cli {

bool ProgressLine::is_due_after(double seconds) {
  unshown_seconds_ += seconds;
  return unshown_seconds_ >= (columns_ ? 0.1 : 5);
}

std::string ProgressLine::draw(std::uint64_t done, std::uint64_t total, const std::string& stats,
                               double seconds_left) {
  unshown_seconds_ = 0;
  std::string text = fmt::format(" {:>{}}/{}  {}", done, std::to_string(total).size(), total, stats);
  if (std::isfinite(seconds_left)) {
    const auto left = std::llround(seconds_left);
    text += fmt::format("  {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60);
  }
  // A line that wraps cannot be redrawn.
  const std::size_t room = columns_ ? *columns_ - 1 : SIZE_MAX;
  const std::size_t width = std::min<std::size_t>(room - std::min(room, text.size() + 2), 20);
  const std::string bar = fmt::format("[{:<{}}]", std::string(width * done / total, '#'), width);
  const std::string line = (bar + text).substr(0, room);
  if (!columns_) return line + "\n";
  line_open_ = done != total;
  return "\r" + line + "\x1B[K" + (line_open_ ? "" : "\n");
}

std::string ProgressLine::interrupt() { return std::exchange(line_open_, false) ? "\n" : ""; }

std::string ProgressBar::update(const StepReport& report) {
  constexpr double decay = 0.98;
  const double seconds = report.time.count();
  recent_steps_ = recent_steps_ * decay + 1;
  recent_seconds_ = recent_seconds_ * decay + seconds;
  recent_tokens_ = recent_tokens_ * decay + report.tokens_per_s * seconds;

  if (!line_.is_due_after(seconds) && report.step != steps_) return "";
  return line_.draw(report.step, steps_,
                    fmt::format("{} {:.4f}  {:.0f} tokens/s", report.metric_name, report.loss,
                                recent_tokens_ / recent_seconds_),
                    static_cast<double>(steps_ - report.step) * recent_seconds_ / recent_steps_);
}

std::string RowProgressBar::update(const RowsReport& report) {
  const RowsReport before = std::exchange(last_, report);
  if (report.tokens == 0) start_ = report;
  const bool ends = report.finished == report.rows && before.finished != report.rows;
  if (!line_.is_due_after((report.time - before.time).count()) && !ends) return "";
  const double seconds = std::max((report.time - start_.time).count(), 1e-9);
  const auto new_rows = static_cast<double>(report.finished - start_.finished);
  return line_.draw(
      report.finished, report.rows,
      fmt::format("rows  {:.0f} tokens/s", static_cast<double>(report.tokens) / seconds),
      new_rows == 0 ? NAN : static_cast<double>(report.rows - report.finished) * seconds / new_rows);
}

std::optional<std::size_t> terminal_columns() {
  winsize size{};
  const char* kind = std::getenv("TERM");
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || (kind != nullptr && std::string_view{kind} == "dumb")) {
    return std::nullopt;
  }
  return size.ws_col == 0 ? 80 : size.ws_col;
}

}  // namespace troupe::cli
