#include "worker/worker_main.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <sstream>

#include "worker/crash_handler.hpp"
#include "worker/executor.hpp"

namespace troupe::detail {

namespace {

void end_process(int status) {
  std::fflush(nullptr);
  _exit(status);  // Static destructors are not safe while other threads run.
}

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
    Executor{std::make_shared<Core>(code, join_node(endpoint, {NodeId{node}, Slot{slot}})), page,
             &end_process}
        .serve();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "a worker cannot start: %s\n", error.what());
  }
  _exit(1);
}

}  // namespace troupe::detail
