#include "hosting/worker_main.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <sstream>

#include "transport/io_loop.hpp"
#include "worker/crash_handler.hpp"
#include "worker/executor.hpp"

namespace troupe::detail {
namespace {

const StatusPage* own_status = nullptr;

/// A signal that reaches the node too is meant for the whole program, whose driver decides what ends and may
/// want this worker to save first. One for this worker alone ends it.
void on_stop_signal(int number, siginfo_t* origin, void* /*registers*/) {
  const int interrupted_errno = errno;
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch(); };
  const Duration arrival = now();
  constexpr std::chrono::seconds time_for_node{1};
  while (origin->si_pid != getpid() && now() < arrival + time_for_node) {
    if (arrival.count() < own_status->spared_until) {
      errno = interrupted_errno;
      return;
    }
    poll(nullptr, 0, 1);
  }
  std::signal(number, SIG_DFL);
  raise(number);
}

void outlive_signals_to_all(const StatusPage& page) {
  own_status = &page;
  struct sigaction action{};
  action.sa_sigaction = &on_stop_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : {SIGTERM, SIGINT}) {
    struct sigaction programs_own{};
    sigaction(number, nullptr, &programs_own);
    if (programs_own.sa_handler == SIG_DFL) sigaction(number, &action, nullptr);
  }
}

class ProcessHost final : public WorkerHost {
 public:
  explicit ProcessHost(StatusPage& page) : page_{page} {}

  void exit(int status) override {
    std::fflush(nullptr);
    _exit(status);  // Static destructors are not safe while other threads run.
  }

  void pause_while(const std::function<bool()>& is_overdue) override {
    while (is_overdue()) {
      page_.paused = true;
      if (is_overdue()) raise(SIGSTOP);
      page_.paused = false;
    }
  }

 private:
  StatusPage& page_;
};

}  // namespace

void run_worker(const CodeTable& code, const std::string& role) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "troupe-worker");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    std::uint32_t node = 0;
    std::uint32_t slot = 0;
    std::string endpoint;
    std::istringstream words{role};
    if (!std::getline(words >> node >> slot >> std::ws, endpoint)) {
      throw InvalidArgument{std::string{role_variable} + " is set by Troupe alone, and '" + role +
                            "' is not valid"};
    }
    const Mapping page_memory{Fd{status_page_descriptor}, sizeof(StatusPage), Access::ReadWrite};
    StatusPage& page = *reinterpret_cast<StatusPage*>(page_memory.data());
    record_crashes(page);
    outlive_signals_to_all(page);
    NodeConnection connection = join_node(endpoint, {NodeId{node}, Slot{slot}});
    const Welcome welcome = connection.welcome;
    const auto core = std::make_shared<Core>(code, welcome, std::make_shared<IoLoop>(std::move(connection)));
    ProcessHost host{page};
    Executor executor{core, page, host};
    serve(*core, executor);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "a worker cannot start: %s\n", error.what());
  }
  _exit(1);
}

}  // namespace troupe::detail
