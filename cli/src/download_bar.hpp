#pragma once

#include <troupe/train/hub.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace troupe::cli {

/// Turns the progress of downloads into text for standard error. It reads no clock of its own.
class DownloadBar {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// On a terminal of `columns`, each file has one line that is redrawn. With none, a line is added every few
  /// seconds and when a file is whole.
  explicit DownloadBar(std::optional<std::size_t> columns) : columns_{columns} {}

  /// What to print now, which is often nothing.
  [[nodiscard]] std::string update(const train::DownloadProgress& progress, Time now);
  /// What to print before any other message.
  [[nodiscard]] std::string interrupt();

 private:
  [[nodiscard]] std::string line_for(const train::DownloadProgress& progress, Time now) const;

  std::optional<std::size_t> columns_;
  bool line_open_ = false;
  train::DownloadProgress last_;
  Time shown_at_;
  // Where this file began, so that bytes from an earlier run do not count towards the speed.
  Time started_at_;
  std::uint64_t started_with_ = 0;
};

/// Options that show a download's notices and bar on standard error. HF_HUB_DISABLE_PROGRESS_BARS hides the
/// bar. An unfinished line is ended when the last copy is destroyed, so an error starts on a line of its own.
/// They catch no signal: Ctrl-C ends the process at once, and the next run resumes the download.
[[nodiscard]] train::HubOptions hub_options_for_command();

}  // namespace troupe::cli
