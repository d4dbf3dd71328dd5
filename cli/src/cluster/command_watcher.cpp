#include "command_watcher.hpp"

#include <troupe/runtime/error.hpp>

#include "processes.hpp"

#include <fcntl.h>
#include <poll.h>

#include <array>

namespace troupe::cli {
namespace {

constexpr std::chrono::milliseconds allowance_poll{100};
constexpr int command_poll_ms = 1000;

}  // namespace

CommandWatcher::CommandWatcher(int shepherd, Descriptor lifeline, Descriptor output,
                               std::chrono::milliseconds time_limit)
    : shepherd_{shepherd},
      exited_{watch_process(shepherd)},
      output_{std::move(output)},
      lifeline_{std::move(lifeline)} {
  if (exited_.get() < 0) throw_errno("cannot watch the job's command");
  fcntl(output_.get(), F_SETFL, O_NONBLOCK);
  thread_ = std::jthread{[this](const std::stop_token& stop) { watch(stop); }};
  if (time_limit.count() > 0)
    timer_ = std::jthread{[this, time_limit](const std::stop_token& stop) { stop_after(stop, time_limit); }};
}

void CommandWatcher::stop_after(const std::stop_token& stop, std::chrono::milliseconds time_limit) {
  std::unique_lock lock{mutex_};
  std::condition_variable_any{}.wait_for(lock, stop, time_limit, [] { return false; });
  if (stop.stop_requested() || lifeline_.get() < 0 || exited_.ready_within(0)) return;
  timed_out_ = true;
  lifeline_ = {};
}

void CommandWatcher::stop() {
  const std::lock_guard lock{mutex_};
  lifeline_ = {};
}

CommandOutput CommandWatcher::read(std::uint64_t offset, std::chrono::milliseconds timeout) {
  std::unique_lock lock{mutex_};
  spool_.drop_before(offset);
  pace_.note_read(spool_, std::chrono::steady_clock::now());
  changed_.notify_all();
  changed_.wait_for(lock, timeout, [&] { return exit_ || spool_.end() > offset; });

  CommandOutput found{.chunk = spool_.read(offset, job_chunk_bytes)};
  if (found.chunk.next >= spool_.end()) found.exit = exit_;
  return found;
}

std::size_t CommandWatcher::await_allowance(const std::stop_token& stop) {
  std::unique_lock lock{mutex_};
  const auto allowance = [this] { return pace_.allowance(spool_, std::chrono::steady_clock::now()); };
  std::size_t most = 0;
  while (!changed_.wait_for(lock, stop, allowance_poll, [&] { return (most = allowance()) > 0; })) {
    if (stop.stop_requested()) return job_chunk_bytes;
  }
  return most;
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
      exit = {code, lifeline_.get() < 0, timed_out_, std::chrono::steady_clock::now()};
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
