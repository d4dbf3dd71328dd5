#include "daemon.hpp"

#include <troupe/runtime/error.hpp>

#include "system/quiet_thread.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <tuple>

namespace troupe::cli {
namespace {

/// The first byte of a daemon's report is this, or an ErrorCode.
constexpr char daemon_is_ready = '+';

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

/// A node starts before the daemon's log is open. Its standard error is this pipe, which leads there later.
void copy_to_log(Descriptor pipe) {
  detail::quiet_thread("troupe-log", [pipe = std::move(pipe)] {
    std::array<char, 4096> chunk{};
    for (ssize_t count = 0; (count = read(pipe.get(), chunk.data(), chunk.size())) > 0;)
      std::ignore = write(STDERR_FILENO, chunk.data(), count);
  }).detach();
}

/// What that pipe holds now, as lines to follow a message.
std::string early_messages(const Descriptor& pipe) {
  if (!pipe.ready_within(0)) return {};
  std::string text(1 << 16, '\0');
  text.resize(std::max<ssize_t>(read(pipe.get(), text.data(), text.size()), 0));
  if (text.ends_with('\n')) text.pop_back();
  return text.empty() ? text : "\n" + text;
}

[[noreturn]] void be_daemon(const std::function<void(const Ready&)>& serve, const Descriptor& to_parent) {
  // A shell that captures the command's output waits for every copy of its pipes to close.
  setsid();
  constexpr int report_number = STDERR_FILENO + 1;
  dup2(to_parent.get(), report_number);
  fcntl(report_number, F_SETFD, FD_CLOEXEC);
  closefrom(report_number + 1);
  std::optional<Descriptor> report{std::in_place, report_number};
  Pipe early_errors;
  // Nothing here may throw, although the parent has gone or the log's disk is full.
  const auto fail = [&](ErrorCode code, const std::string& message) {
    if (!report) {
      std::fprintf(stderr, "troupe: %s\n", message.c_str());
      return;
    }
    const std::string text = static_cast<char>(code) + message + early_messages(early_errors.reader);
    std::ignore = write(report->get(), text.data(), text.size());
  };
  try {
    const Descriptor nothing{"/dev/null", O_RDWR};
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nothing.get(), stream);
    early_errors = make_pipe();
    dup2(std::exchange(early_errors.writer, {}).get(), STDERR_FILENO);
    serve([&](const std::string& announcement, const Path& log) {
      std::rename(log.c_str(), (log.string() + ".previous").c_str());
      const Descriptor file{log, O_WRONLY | O_CREAT | O_APPEND};
      for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(file.get(), stream);
      copy_to_log(std::move(early_errors.reader));
      report->write(daemon_is_ready + announcement, "a report");
      report.reset();
    });
    std::exit(0);
  } catch (const Error& error) {
    fail(error.code(), error.what());
  } catch (const std::exception& error) {
    fail(ErrorCode::Io, error.what());
  }
  _exit(1);
}

}  // namespace

void run_in_background(const std::function<void(const Ready&)>& serve) {
  Pipe report = make_pipe();
  const int child = fork();
  if (child < 0) throw_errno("cannot start a process");
  if (child == 0) be_daemon(serve, report.writer);
  report.writer = {};
  const std::string text = report.reader.read();
  if (text.empty()) throw IoError{"the process ended as it started; with --block its own messages are shown"};
  if (text.front() != daemon_is_ready) Error{static_cast<ErrorCode>(text.front()), text.substr(1)}.raise();
  fmt::print("{}", text.substr(1));
}

void run_in_foreground(const std::function<void(const Ready&)>& serve) {
  serve([](const std::string& announcement, const Path& /*log*/) {
    fmt::print("{}", announcement);
    std::fflush(stdout);
  });
}

void hold_stop_signals() {
  sigset_t signals = stop_signals();
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler == SIG_IGN) sigdelset(&signals, SIGHUP);  // As nohup asks.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

void await_stop(const std::function<bool()>& done) {
  sigset_t held;
  pthread_sigmask(SIG_BLOCK, nullptr, &held);
  const sigset_t signals = stop_signals();
  sigandset(&held, &held, &signals);
  const timespec step{.tv_nsec = 200'000'000};
  while (!done() && sigtimedwait(&held, nullptr, &step) < 0) {
  }
}

}  // namespace troupe::cli
