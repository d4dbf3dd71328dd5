#include "execution/progress_line.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

namespace troupe::datasets::detail {
namespace {

constexpr const char* erase_line = "\r\033[K";

/// A line that wraps cannot be rewritten.
std::size_t usable_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
}

}  // namespace

ProgressLine::ProgressLine() : on_terminal_{isatty(STDERR_FILENO) != 0} {}

ProgressLine::~ProgressLine() {
  if (on_terminal_) {
    std::fputs(erase_line, stderr);
  } else if (!shown_) {
    std::fprintf(stderr, "%s\n", line_.c_str());
  }
}

void ProgressLine::update(const Stats& stats) {
  std::string line = fmt::format("{:.0f} s", stats.seconds);
  for (const StageStats& stage : stats.stages)
    line += fmt::format(", {} {} rows", stage.name.substr(0, stage.name.find('(')), stage.rows);
  shown_ = shown_ && line == line_;
  line_ = std::move(line);
  if (stats.seconds < due_) return;
  due_ = stats.seconds + (on_terminal_ ? 0.25 : 10);
  shown_ = true;
  std::fputs((on_terminal_ ? erase_line + line_.substr(0, usable_columns()) : line_ + '\n').c_str(), stderr);
}

}  // namespace troupe::datasets::detail
