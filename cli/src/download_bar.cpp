#include "download_bar.hpp"

#include "progress_bar.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <utility>

namespace troupe::cli {
namespace {

/// In powers of 1000, as the hub's pages give sizes.
std::string download_size(double bytes) {
  if (bytes < 1000) return fmt::format("{:.0f} B", bytes);
  constexpr auto units = std::to_array<const char*>({"kB", "MB", "GB", "TB"});
  std::size_t unit = 0;
  double count = bytes / 1000;
  while (count >= 999.95 && unit + 1 < units.size()) {
    count /= 1000;
    ++unit;
  }
  return fmt::format("{:.1f} {}", count, units.at(unit));
}

bool download_bars_are_disabled() {
  const char* value = std::getenv("HF_HUB_DISABLE_PROGRESS_BARS");
  return value != nullptr && std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                                                 [&](const char* on) { return strcasecmp(value, on) == 0; });
}

class DownloadDisplay {
 public:
  DownloadDisplay() = default;
  DownloadDisplay(const DownloadDisplay&) = delete;
  DownloadDisplay& operator=(const DownloadDisplay&) = delete;
  ~DownloadDisplay() { print(bar_.interrupt()); }

  void show(const train::DownloadProgress& progress) {
    print(bar_.update(progress, std::chrono::steady_clock::now()));
  }
  void say(const std::string& sentence) { print(bar_.interrupt() + sentence + "\n"); }

 private:
  /// A log that cannot be written is no reason to stop a download.
  static void print(const std::string& text) { std::fputs(text.c_str(), stderr); }

  DownloadBar bar_{terminal_columns()};
};

}  // namespace

std::string DownloadBar::update(const train::DownloadProgress& progress, Time now) {
  const bool new_file = progress.file != last_.file;
  const std::string before = new_file ? interrupt() : "";
  const bool fresh = new_file || progress.done < last_.done;
  last_ = progress;
  if (fresh) {
    started_at_ = shown_at_ = now;
    started_with_ = progress.done;
  }

  const bool whole = progress.done >= progress.total;
  const bool due = now - shown_at_ >= std::chrono::milliseconds{columns_ ? 100 : 5000};
  if (!whole && !due && !(fresh && columns_)) return "";
  shown_at_ = now;
  const std::string line = line_for(progress, now);
  if (!columns_) return line + "\n";
  line_open_ = !whole;
  return before + "\r" + line + "\x1B[K" + (whole ? "\n" : "");
}

std::string DownloadBar::line_for(const train::DownloadProgress& progress, Time now) const {
  const auto done = static_cast<double>(progress.done);
  const auto total = static_cast<double>(progress.total);
  const bool whole = progress.done >= progress.total;
  std::string stats = whole ? fmt::format("  {}", download_size(total))
                            : fmt::format("  {}/{}", download_size(done), download_size(total));
  const double seconds = std::chrono::duration<double>{now - started_at_}.count();
  if (!whole && seconds > 0 && progress.done > started_with_) {
    const double speed = static_cast<double>(progress.done - started_with_) / seconds;
    const auto left = std::llround(std::min((total - done) / speed, 1e9));
    stats += fmt::format("  {}/s  {}:{:02}:{:02} left", download_size(speed), left / 3600, left / 60 % 60,
                         left % 60);
  }

  // A line that wraps cannot be redrawn. The bar gives way first, then the start of the name.
  const std::size_t room = columns_ ? *columns_ - 1 : SIZE_MAX;
  const std::size_t for_name = room - std::min(room, stats.size() + 3);
  const std::string name =
      progress.file.substr(progress.file.size() - std::min(progress.file.size(), for_name));
  const std::size_t width = std::min<std::size_t>(for_name - name.size(), 20);
  const auto filled = whole ? width : static_cast<std::size_t>(static_cast<double>(width) * done / total);
  return fmt::format("[{}{}] {}{}", std::string(filled, '#'), std::string(width - filled, ' '), name, stats)
      .substr(0, room);
}

std::string DownloadBar::interrupt() { return std::exchange(line_open_, false) ? "\n" : ""; }

train::HubOptions hub_options_for_command() {
  const auto display = std::make_shared<DownloadDisplay>();
  train::HubOptions options;
  options.on_notice = [display](const std::string& sentence) { display->say(sentence); };
  if (!download_bars_are_disabled())
    options.on_progress = [display](const train::DownloadProgress& progress) { display->show(progress); };
  return options;
}

}  // namespace troupe::cli
