#include "stop_signals.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <mutex>

namespace troupe::cli {
namespace {

std::atomic<int> stop_signal = 0;

void note_stop_signal(int number) {
  stop_signal = number;
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee` that reads the progress.
}

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = &note_stop_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action,
            nullptr);  // It may come twice: from Slurm, and from the head that runs the job.
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace

bool stop_signalled() {
  static std::once_flag caught;
  std::call_once(caught, &catch_stop_signals);
  return stop_signal != 0;
}

void end_if_stop_signalled() {
  if (stop_signal == 0) return;
  std::fflush(nullptr);
  std::signal(stop_signal, SIG_DFL);
  std::raise(stop_signal);
}

}  // namespace troupe::cli
