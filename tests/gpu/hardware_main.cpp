// Runs tests on this machine's first GPU, or says why it cannot.

#include <troupe/gpu/cuda.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "support/catch2_runner.hpp"

namespace {

constexpr int skipped = 77;

/// It asks in a child, since a test that forks needs a process that has not touched CUDA.
bool gpu_is_missing() {
  const pid_t child = fork();
  if (child == 0) {
    const std::string reason = troupe::gpu::examine_cuda().why_unusable;
    if (!reason.empty()) dprintf(STDOUT_FILENO, "Skipped, because no GPU can be used. %s\n", reason.c_str());
    _exit(reason.empty() ? 0 : skipped);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) && WEXITSTATUS(status) == skipped;
}

}  // namespace

int main(int argc, char** argv) {
  if (gpu_is_missing()) return skipped;
  return troupe::testing::run_tests(argc, argv) == 0 ? 0 : 1;
}
