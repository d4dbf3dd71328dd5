// What a CUDA device must do. These run on the emulator, and on a real GPU where there is one.

#include <troupe/gpu/cuda.hpp>
#include <troupe/runtime/error.hpp>

#include <catch2/catch.hpp>

#include <csignal>

#include "compute/kernel_checks.hpp"
#include "gpu/rank_processes.hpp"
#include "gpu/scoped_variable.hpp"
#include "train/tiny_run.hpp"

namespace troupe::gpu {
namespace {

using namespace std::chrono_literals;
using compute::DType;
using testing::Trial;

/// Odd shapes make cuDNN decline, which is no news.
std::unique_ptr<CudaDevice> open_quietly() {
  return open_cuda_device(0, [](const std::string& /*warning*/) {});
}

/// A model whose sizes suit every vector width, and cuDNN.
testing::TinyRun round_run(train::Precision precision) {
  return {.model = {.layers = 2, .heads = 2, .width = 32, .context = 16, .vocabulary = 64},
          .sequence_length = 16,
          .batch = 3,
          .steps = 3,
          .precision = precision};
}

TEST_CASE("every kernel agrees with its twin", "[kernels]") { testing::check_every_kernel(*open_quietly()); }

TEST_CASE("kernels agree with their twins at sizes that take several rounds", "[kernels]") {
  const auto device = open_quietly();
  const DType type = GENERATE(DType::F32, DType::BF16);
  const auto compare = [&](const std::function<void(Trial&)>& scenario) {
    testing::compare_with_twin(*device, type, scenario);
  };
  compare([](Trial& trial) { testing::try_elementwise(trial, 7, 2999); });
  compare([](Trial& trial) { testing::try_embedding(trial, 4096 + 37, 8); });
  compare([](Trial& trial) { testing::try_layer_norm(trial, 75, 264); });
  compare([](Trial& trial) { testing::try_cross_entropy(trial, 2, 33001); });
  compare([](Trial& trial) { testing::try_linear(trial, 70, 8, 264); });
  compare([](Trial& trial) { testing::try_attention(trial, {2, 9, 2, 136}); });
}

TEST_CASE("kernels agree with their twins at GPT-2's widths", "[.large]") {
  // A warning here would mean that cuDNN declined.
  const auto device = open_cuda_device(
      0, [](const std::string& warning) { CHECK_THAT(warning, !Catch::Contains("declined")); });
  const DType type = GENERATE(DType::F32, DType::BF16);
  const auto compare = [&](const std::function<void(Trial&)>& scenario) {
    testing::compare_with_twin(*device, type, scenario);
  };
  compare([](Trial& trial) { testing::try_elementwise(trial, 3072, 768); });
  compare([](Trial& trial) { testing::try_adamw(trial, 768, 768); });
  compare([](Trial& trial) { testing::try_embedding(trial, 9000, 768); });
  compare([](Trial& trial) { testing::try_layer_norm(trial, 2048, 768); });
  compare([](Trial& trial) { testing::try_cross_entropy(trial, 64, 50257); });
  compare([](Trial& trial) { testing::try_linear(trial, 128, 768, 3072); });
  compare([](Trial& trial) { testing::try_linear(trial, 128, 3072, 768); });
  compare([](Trial& trial) { testing::try_attention(trial, {2, 1024, 2, 64}); });
}

TEST_CASE("training on a GPU gives PyTorch's numbers", "[training]") {
  const auto device = open_quietly();
  const testing::TinyRun run{.steps = 4, .zero_stage = GENERATE(0U, 3U), .micro_batch = 3};
  testing::check_against_pytorch(run.run(*device, *device->alone(60s)));
}

TEST_CASE("training a Llama on a GPU gives PyTorch's numbers, with or without recomputation", "[training]") {
  const auto device = open_quietly();
  const bool frugal = GENERATE(false, true);
  const testing::TinyRun run{.model = testing::tiny_llama(),
                             .steps = 3,
                             .zero_stage = frugal ? 3U : 0U,
                             .micro_batch = 3,
                             .recompute = frugal};
  testing::check_llama_against_pytorch(run.run(*device, *device->alone(60s)));
}

TEST_CASE("a Llama in bf16 stays close to PyTorch's numbers", "[training]") {
  const auto device = open_quietly();
  const testing::TinyRun run{.model = testing::tiny_llama(), .steps = 2, .precision = train::Precision::Bf16};
  testing::check_llama_against_pytorch(run.run(*device, *device->alone(60s)), 3e-2);
}

TEST_CASE("training in bf16 stays close to fp32, and repeats bit for bit", "[training]") {
  const auto device = open_quietly();
  const auto collective = device->alone(60s);
  const auto exact = round_run(train::Precision::Fp32).run(*device, *collective);
  const auto first = round_run(train::Precision::Bf16).run(*device, *collective);
  const auto second = round_run(train::Precision::Bf16).run(*device, *collective);
  for (std::size_t step = 0; step < exact.size(); ++step) {
    CHECK(first[step].loss == Approx(exact[step].loss).epsilon(1e-2));
    CHECK(first[step].gradient_norm == Approx(exact[step].gradient_norm).epsilon(3e-2));
    CHECK(first[step].loss == second[step].loss);
    CHECK(first[step].gradient_norm == second[step].gradient_norm);
  }
}

TEST_CASE("NCCL runs a group of one", "[nccl]") {
  const auto device = open_quietly();
  const std::vector<std::string> introductions{device->introduce({0})};
  const testing::TinyRun run{.steps = 2, .zero_stage = 2};
  testing::check_against_pytorch(run.run(*device, *device->join({0}, introductions, 60s)));
}

// It is hidden because it forks, which works only in a process that has not yet used a GPU.
TEST_CASE("ranks that share a GPU abort when one of them is killed, and name it", "[.killed-rank]") {
  const std::size_t world = GENERATE(2U, 3U);
  const testing::ScopedVariable sharing{"TROUPE_TEST_RANKS_PER_GPU", "3"};
  const auto outcomes = testing::run_rank_processes(world, [](const testing::RankProcess& self) {
    const auto collective = self.device.join(self.rank, self.introductions, 20s);
    testing::reduce_then_compute(self.device, *collective);
    if (self.rank.value == 1) raise(SIGKILL);
    testing::reduce_then_compute(self.device, *collective, 3000);  // These fill the launch queue.
    return std::string{"no failure"};
  });
  for (std::size_t rank = 0; rank < world; rank += 2) {
    CHECK_THAT(outcomes[rank], Catch::StartsWith("PeerLost: rank 1 (process ") && Catch::Contains(" died"));
  }
}

TEST_CASE("a GPU that is asked for too much says how much is free, and still works", "[memory]") {
  const auto device = open_quietly();
  CHECK_THROWS_AS(device->allocate(std::size_t{1} << 44U, compute::Memory::Device), OutOfMemory);
  CHECK_THROWS_WITH(device->allocate(std::size_t{1} << 44U, compute::Memory::Device),
                    Catch::Contains("MiB are free"));
  testing::compare_with_twin(*device, DType::F32,
                             [](Trial& trial) { testing::try_elementwise(trial, 2, 3); });
}

}  // namespace
}  // namespace troupe::gpu
