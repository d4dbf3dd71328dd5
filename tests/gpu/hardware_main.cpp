// Runs tests on this machine's first GPU, or says why it cannot.

#include <troupe/gpu/cuda.hpp>

#include <cstdio>

#include "support/catch2_runner.hpp"

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  const std::string reason = troupe::gpu::examine_cuda().why_unusable;
  if (reason.empty()) return troupe::testing::run_tests(argc, argv) == 0 ? 0 : 1;
  std::printf("Skipped, because no GPU can be used. %s\n", reason.c_str());
  return skipped;
}
