// Runs tests on a made-up machine whose three GPUs are emulated.

#include <troupe/gpu/shared_library.hpp>

#include "gpu/scoped_variable.hpp"
#include "gpu/stand_in_path.hpp"
#include "support/catch2_runner.hpp"

int main(int argc, char** argv) {
  using namespace troupe::testing;
  const troupe::gpu::SharedLibrary nvml{{stand_in_path("libnvidia-ml.so.1")}};
  const ScopedVariable machine{"STAND_IN_GPUS", "hhh"};
  const ScopedVariable visible{"CUDA_VISIBLE_DEVICES", nullptr};
  const ScopedVariable skip{"TROUPE_SKIP_CUDA_CHECK", nullptr};
  const ScopedVariable graphs{"TROUPE_CUDA_GRAPHS", nullptr};
  const ScopedVariable cumem{"NCCL_CUMEM_HOST_ENABLE", nullptr};
  const ScopedVariable emulated{"TROUPE_CUDA_MODULE", stand_in_path("libemulated_cuda.so").c_str()};
  return run_tests(argc, argv);
}
