// What only an emulated GPU can show: which path was taken, and what happens when things go wrong.

#include <troupe/compute/cpu_device.hpp>
#include <troupe/compute/shared_memory.hpp>
#include <troupe/gpu/cuda.hpp>
#include <troupe/runtime/error.hpp>

#include <catch2/catch.hpp>

#include "compute/kernel_checks.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/scoped_variable.hpp"
#include "gpu/stand_in_path.hpp"
#include "gpu/warnings.hpp"
#include "train/tiny_run.hpp"

namespace troupe::gpu {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;
using compute::DType;
using emulator::controls;
using emulator::counts;
using testing::ScopedVariable;
using testing::Trial;
using testing::Warnings;

TEST_CASE("a training step of a fixed shape is replayed as graphs") {
  const auto device = open_cuda_device();
  const auto collective = device->alone(60s);
  const auto launches_in = [&](std::size_t steps) {
    const std::size_t before = counts().graph_launches;
    const testing::TinyRun run{.model = testing::tiny_family("qwen3"), .batch = 1, .steps = steps};
    std::ignore = run.run(*device, *collective);
    return counts().graph_launches - before;
  };
  CHECK(launches_in(1) == 0);
  const std::size_t in_a_step = launches_in(2);
  CHECK(in_a_step >= 2 * testing::tiny_llama().layers);
  CHECK(launches_in(3) == 2 * in_a_step);
}

TEST_CASE("training steps on a GPU match those on the CPU") {
  const bool bf16 = GENERATE(false, true);
  const testing::TinyRun run{.model = {.layers = 2, .heads = 2, .width = 16, .context = 8, .vocabulary = 50},
                             .sequence_length = 8,
                             .steps = 3,
                             .precision = bf16 ? train::Precision::Bf16 : train::Precision::Fp32};
  const compute::SharedMemoryGroup cpu_group{{1}};
  const auto expected =
      run.run(*compute::make_cpu_device(1), *compute::SharedMemoryGroup::join(cpu_group.address(), {0}, 60s));
  const auto device = open_cuda_device();
  const auto actual = run.run(*device, *device->alone(60s));
  for (std::size_t step = 0; step < run.steps; ++step) {
    CHECK(actual[step].loss == Approx(expected[step].loss).epsilon(bf16 ? 5e-3 : 1e-5));
    CHECK(actual[step].gradient_norm == Approx(expected[step].gradient_norm).epsilon(bf16 ? 2e-2 : 1e-5));
  }
}

TEST_CASE("a repeated step creates nothing, and the host waits once", "[ENGINE-2]") {
  const auto device = open_cuda_device();
  const auto collective = device->alone(60s);
  const auto cost_of = [&](std::size_t steps) {
    const std::pair<std::size_t, std::size_t> before{counts().creations, counts().host_waits};
    const testing::TinyRun run{.model = {.layers = 1, .heads = 1, .width = 8, .context = 4, .vocabulary = 9},
                               .sequence_length = 4,
                               .steps = steps,
                               .precision = train::Precision::Bf16};
    std::ignore = run.run(*device, *collective);
    return std::pair{counts().creations - before.first, counts().host_waits - before.second};
  };
  std::ignore = cost_of(1);
  const auto [short_creations, short_waits] = cost_of(2);  // The second step makes the graphs.
  const auto [long_creations, long_waits] = cost_of(5);
  CHECK(long_creations == short_creations);
  CHECK(long_waits == short_waits + 3);
}

TEST_CASE("GELU rides in the multiplication in bf16, unless cuBLAS refuses epilogues") {
  const bool refused = GENERATE(true, false);
  const DType type = GENERATE(DType::F32, DType::BF16);
  controls().cublas_refuses_epilogues = refused;
  const std::size_t before = counts().gelu_epilogues;
  testing::compare_with_twin(*open_cuda_device(), type,
                             [](Trial& trial) { testing::try_linear(trial, 5, 16, 24); });
  controls().cublas_refuses_epilogues = false;
  CHECK(counts().gelu_epilogues - before == (type == DType::BF16 && !refused ? 2 : 0));
}

TEST_CASE("a sticky error is DeviceLost, whichever call meets it") {
  const auto device = open_cuda_device();
  Trial trial{*device, DType::F32, 0};
  const compute::Tensor a = trial.working(2, 2);
  const compute::Tensor b = trial.working(2, 2);
  const compute::Event event = device->make_event();
  controls().sticky_error = cudaErrorIllegalAddress;
  CHECK_THROWS_AS(device->run(compute::Add{a, b}), DeviceLost);
  CHECK_THROWS_AS(device->run(compute::Linear{.input = a, .weight = a, .output = b}), DeviceLost);
  CHECK_THROWS_AS(device->synchronize(event, 60s), DeviceLost);
  controls().sticky_error = cudaErrorInvalidValue;
  CHECK_THROWS_AS(device->run(compute::Add{a, b}), InternalError);
  controls().sticky_error = cudaSuccess;
}

TEST_CASE("a GPU is opened by its place among the visible ones") {
  const ScopedVariable visible{"CUDA_VISIBLE_DEVICES", "GPU-02,0"};
  CHECK(open_cuda_device(0)->name() == "GPU 2 (Made-up GPU)");
  CHECK(open_cuda_device(1)->name() == "GPU 0 (Made-up GPU)");
  CHECK_THROWS_WITH(open_cuda_device(2), Contains("this process sees 2"));
}

TEST_CASE("a GPU that cannot be used is refused with the reason") {
  const auto [variable, value, reason] = GENERATE(table<const char*, const char*, const char*>({
      {"CUDA_VISIBLE_DEVICES", "", "CUDA_VISIBLE_DEVICES is empty"},
      {"STAND_IN_GPUS", nullptr, "Driver Not Loaded"},
      {"TROUPE_CUDA_MODULE", "/no/such/module.so", "CUDA module did not load (/no/such/module.so"},
      {"STAND_IN_DRIVER_CUDA", "11080", "supports CUDA 11.8"},
  }));
  const ScopedVariable changed{variable, value};
  CHECK_THROWS_AS(open_cuda_device(), Unsupported);
  CHECK_THROWS_WITH(open_cuda_device(), Contains(reason));
  CHECK_THAT(examine_cuda().why_unusable, Contains(reason));
}

TEST_CASE("a CUDA module of the last release is refused, since its devices lack a table of ops") {
  const std::string module = testing::stand_in_path("libearlier_cuda_module.so");
  const ScopedVariable chosen{"TROUPE_CUDA_MODULE", module.c_str()};
  CHECK_THROWS_AS(open_cuda_device(), Unsupported);
  CHECK_THAT(examine_cuda().why_unusable, Contains(module + " is from an earlier release"));
}

TEST_CASE("TROUPE_SKIP_CUDA_CHECK=1 lets a worker start on an old driver, with a warning") {
  const ScopedVariable driver{"STAND_IN_DRIVER_CUDA", "11080"};
  {
    const ScopedVariable skip{"TROUPE_SKIP_CUDA_CHECK", "0"};
    CHECK_THROWS_AS(open_cuda_device(), Unsupported);
  }
  const ScopedVariable skip{"TROUPE_SKIP_CUDA_CHECK", "1"};
  Warnings warnings;
  CHECK(open_cuda_device(0, warnings.listener()) != nullptr);
  REQUIRE(!warnings.heard.empty());
  CHECK_THAT(warnings.heard[0], Contains("supports CUDA 11.8"));
}

}  // namespace
}  // namespace troupe::gpu
