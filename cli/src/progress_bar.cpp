#include "progress_bar.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

namespace troupe::cli {

std::string ProgressBar::update(const StepReport& report) {
  constexpr double fading = 0.98;
  const double seconds = report.time.count();
  recent_steps_ = recent_steps_ * fading + 1;
  recent_seconds_ = recent_seconds_ * fading + seconds;
  recent_tokens_ = recent_tokens_ * fading + report.tokens_per_s * seconds;

  const bool last = report.step == steps_;
  const double interval = columns_ ? 0.1 : 5;
  unshown_seconds_ += seconds;
  if (unshown_seconds_ < interval && !last) return "";
  unshown_seconds_ = 0;

  const auto left = std::llround(static_cast<double>(steps_ - report.step) * recent_seconds_ / recent_steps_);
  const std::string figures =
      fmt::format(" {:>{}}/{}  loss {:.4f}  {:.0f} tokens/s  {}:{:02}:{:02} left", report.step,
                  std::to_string(steps_).size(), steps_, report.loss, recent_tokens_ / recent_seconds_,
                  left / 3600, left / 60 % 60, left % 60);
  // A line that wraps cannot be redrawn.
  const std::size_t room = columns_ ? *columns_ - 1 : SIZE_MAX;
  const std::size_t width = std::min<std::size_t>(room - std::min(room, figures.size() + 2), 20);
  const std::string bar = fmt::format("[{:<{}}]", std::string(width * report.step / steps_, '#'), width);
  const std::string line = (bar + figures).substr(0, room);
  if (!columns_) return line + "\n";
  line_open_ = !last;
  return "\r" + line + "\x1B[K" + (last ? "\n" : "");
}

std::string ProgressBar::interrupt() { return std::exchange(line_open_, false) ? "\n" : ""; }

std::optional<std::size_t> terminal_columns() {
  winsize size{};
  const char* kind = std::getenv("TERM");
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || (kind != nullptr && std::string_view{kind} == "dumb")) {
    return std::nullopt;
  }
  return size.ws_col == 0 ? 80 : size.ws_col;
}

}  // namespace troupe::cli
