#include "command_watcher.hpp"

#include <troupe/runtime/error.hpp>

#include "processes.hpp"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <array>

namespace troupe::cli {
namespace {

/// A reader that has not read for this long is away.
constexpr std::chrono::milliseconds reader_patience{500};
constexpr int command_poll_ms = 1000;

}  // namespace

CommandWatcher::CommandWatcher(int shepherd, Descriptor lifeline, Descriptor output)
    : shepherd_{shepherd},
      exited_{watch_process(shepherd)},
      output_{std::move(output)},
      lifeline_{std::move(lifeline)} {
  if (exited_.get() < 0) throw_errno("cannot watch the job's command");
  fcntl(output_.get(), F_SETFL, O_NONBLOCK);
  thread_ = std::jthread{[this](const std::stop_token& stop) { watch(stop); }};
}

void CommandWatcher::stop() {
  const std::lock_guard lock{mutex_};
  lifeline_ = {};
}

CommandOutput CommandWatcher::read(std::uint64_t offset, std::chrono::milliseconds patience) {
  std::unique_lock lock{mutex_};
  spool_.drop_before(offset);
  allowed_end_ = spool_.end() + std::min<std::uint64_t>(job_piece_bytes, spool_.room());
  last_read_ = std::chrono::steady_clock::now();
  changed_.notify_all();
  changed_.wait_for(lock, patience, [&] { return exit_ || spool_.end() > offset; });

  CommandOutput found{.piece = spool_.read(offset, job_piece_bytes)};
  if (found.piece.next >= spool_.end()) found.exit = exit_;
  return found;
}

std::size_t CommandWatcher::await_allowance(const std::stop_token& stop) {
  std::unique_lock lock{mutex_};
  const auto is_allowed = [this] { return spool_.end() < allowed_end_; };
  while (!is_allowed()) {
    const auto away_at = last_read_ + reader_patience;
    if (stop.stop_requested() || std::chrono::steady_clock::now() >= away_at) return job_piece_bytes;
    changed_.wait_until(lock, stop, away_at, is_allowed);
  }
  return allowed_end_ - spool_.end();
}

void CommandWatcher::watch(const std::stop_token& stop) {
  std::optional<CommandExit> exit;
  while (!stop.stop_requested()) {
    std::array<pollfd, 2> watched{
        {{.fd = exited_.get(), .events = POLLIN}, {.fd = output_.get(), .events = POLLIN}}};
    if (poll(watched.data(), watched.size(), command_poll_ms) <= 0) continue;
    if (!exit && watched[0].revents != 0) {
      // The shepherd has descendants left only if it was killed.
      const int code = exit_code_of(end_descendants({})[shepherd_]);
      const std::lock_guard lock{mutex_};
      exit = {code, lifeline_.get() < 0, std::chrono::steady_clock::now()};
    }
    const std::size_t most = await_allowance(stop);
    const std::string bytes = output_.read(most);

    const std::lock_guard lock{mutex_};
    spool_.append(bytes);
    if (bytes.size() < most) exit_ = exit;
    changed_.notify_all();
    if (exit_) return;
  }
}

}  // namespace troupe::cli
