// What a CUDA device must do. These run on the emulator, and on a real GPU where there is one.

#include <troupe/compute/ops/matmul.hpp>
#include <troupe/compute/ops/replay.hpp>
#include <troupe/gpu/cuda.hpp>
#include <troupe/runtime/error.hpp>

#include <catch2/catch.hpp>

#include <algorithm>
#include <array>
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
  compare([](Trial& trial) { testing::try_sums(trial, 21, 1999); });
  compare([](Trial& trial) { testing::try_sums(trial, 75, 520); });
  compare([](Trial& trial) { testing::try_activations(trial, 7, 1499); });
  compare([](Trial& trial) { testing::try_adamw(trial, 3, 1001); });
  compare([](Trial& trial) { testing::try_matmul(trial, 70, 8, 24); });
  compare([](Trial& trial) { testing::try_head_norm(trial, 75, {4, 2, 24}); });
  compare([](Trial& trial) { testing::try_head_norm(trial, 3, {2, 1, 264}); });
  compare([](Trial& trial) { testing::try_rotary(trial, {2, 9, 5, 32}); });
  compare([](Trial& trial) { testing::try_cache(trial, {2, 70, 1, 40}); });
  compare([](Trial& trial) { testing::try_cache(trial, {1, 10, 1, 264}); });
  compare([](Trial& trial) { testing::try_paged_attention(trial, {2, 1, 40}, {150, 3, 16}, 0); });
  compare([](Trial& trial) { testing::try_paged_attention(trial, {1, 1, 264}, {18}, 5); });
  compare([](Trial& trial) { testing::try_sample(trial, 9, 17005); });
  compare([](Trial& trial) { testing::try_embedding(trial, 4096 + 37, 8); });
  compare([](Trial& trial) { testing::try_layer_norm(trial, 75, 264); });
  compare([](Trial& trial) { testing::try_cross_entropy(trial, 2, 33001); });
  compare([](Trial& trial) { testing::try_linear(trial, 70, 8, 264); });
  compare([](Trial& trial) { testing::try_attention(trial, {2, 9, 2, 136}); });
  compare([](Trial& trial) { testing::try_packings(trial, {2, 9, 2, 136}); });
  compare([](Trial& trial) {
    testing::try_packed_attention(trial, {.heads = {2, 1, 8}, .lengths = {530}, .window = 21});
  });
  compare([](Trial& trial) { testing::try_packed_attention(trial, {.heads = {1, 1, 2}, .lengths = {515}}); });
  compare([](Trial& trial) {
    testing::try_packed_attention(
        trial, {.heads = {2, 2, 8}, .lengths = std::vector<std::size_t>(37, 3), .most_sequences = 300});
  });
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
  compare([](Trial& trial) { testing::try_sums(trial, 3072, 768); });
  compare([](Trial& trial) { testing::try_activations(trial, 512, 3072); });
  compare([](Trial& trial) { testing::try_matmul(trial, 128, 768, 256); });
  compare([](Trial& trial) { testing::try_head_norm(trial, 512, {16, 8, 128}); });
  compare([](Trial& trial) { testing::try_rotary(trial, {2, 128, 6, 64}); });
  compare([](Trial& trial) { testing::try_cache(trial, {3, 256, 6, 64}); });
  compare([](Trial& trial) { testing::try_paged_attention(trial, {12, 12, 64}, {300, 1, 129, 16}, 0); });
  compare([](Trial& trial) { testing::try_paged_attention(trial, {32, 8, 64}, {270, 33}, 0); });
  compare([](Trial& trial) { testing::try_paged_attention(trial, {4, 2, 128}, {700, 40, 128}, 200); });
  compare([](Trial& trial) { testing::try_sample(trial, 6, 50257); });
  compare([](Trial& trial) { testing::try_sample(trial, 9, 128253); });
  compare([](Trial& trial) { testing::try_adamw(trial, 768, 768); });
  compare([](Trial& trial) { testing::try_embedding(trial, 9000, 768); });
  compare([](Trial& trial) { testing::try_layer_norm(trial, 2048, 768); });
  compare([](Trial& trial) { testing::try_cross_entropy(trial, 64, 50257); });
  compare([](Trial& trial) { testing::try_linear(trial, 128, 768, 3072); });
  compare([](Trial& trial) { testing::try_linear(trial, 128, 3072, 768); });
  compare([](Trial& trial) { testing::try_attention(trial, {2, 1024, 2, 64}); });
  compare([](Trial& trial) { testing::try_packings(trial, {2, 512, 2, 64}); });
  compare([](Trial& trial) {
    testing::try_packed_attention(trial, {.heads = {4, 2, 128},
                                          .lengths = {700, 1, 129, 40, 128},
                                          .window = 200,
                                          .padding = 26,
                                          .most_sequences = 256,
                                          .most_length = 2048,
                                          .most_rows = 8192});
  });
}

TEST_CASE("stochastic rounding gives the bits of RoundingNoise", "[kernels]") {
  const auto device = open_quietly();
  Trial trial{*device, DType::BF16, GENERATE(0U, 1U)};
  constexpr std::size_t size = 2051;
  const compute::RoundingNoise noise{11, 0xFFFF'FF00U};  // The elements' numbers wrap around.
  const auto check_rounding = [&](const compute::Tensor& result, const std::vector<float>& exact,
                                  const compute::RoundingNoise& with) {
    std::vector<float> expected(size);
    for (std::size_t i = 0; i < size; ++i) expected[i] = with.round(exact[i], i).value();
    CHECK(trial.download(result) == expected);
  };

  const compute::Accumulate sum{trial.uniform(DType::F32, 1, size), trial.working(1, size), noise};
  std::vector<float> exact = trial.download(sum.total);
  std::ranges::transform(exact, trial.download(sum.input), exact.begin(), std::plus{});
  device->run(sum);
  check_rounding(sum.total, exact, noise);

  // Without a gradient, the moments are 3/4 of what they were, which fp32 holds exactly. The epsilon is so
  // large that decay alone moves the weights.
  const compute::AdamW update{.weights = trial.uniform(DType::BF16, 1, size, 0.5F, 1),
                              .gradients = trial.uniform(DType::BF16, 1, size, 0, 0),
                              .first_moment = trial.working(1, size),
                              .second_moment = trial.uniform(DType::BF16, 1, size, 0.1F, 1),
                              .squared_norm = trial.upload(DType::F32, 1, 1, {0}),
                              .learning_rate = 0.5,
                              .beta1 = 0.75,
                              .beta2 = 0.75,
                              .epsilon = 1e20,
                              .weight_decay = 0.5,
                              .clip_norm = 1};
  const std::array results{update.weights, update.first_moment, update.second_moment};
  std::array<std::vector<float>, 3> decayed;
  for (std::size_t which = 0; which < results.size(); ++which) {
    decayed.at(which) = trial.download(results.at(which));
    for (float& value : decayed.at(which)) value *= 0.75F;
  }
  device->run(compute::MixedAdamW{update, noise});
  for (std::size_t which = 0; which < results.size(); ++which)
    check_rounding(results.at(which), decayed.at(which), noise.for_number(which));
}

TEST_CASE("a replayed layer gives the bits of a plain one, on new values each time", "[kernels][GRAPH-1]") {
  const testing::ScopedVariable graphs{"TROUPE_CUDA_GRAPHS", "1"};
  const auto device = open_cuda_device(
      0, [](const std::string& warning) { CHECK_THAT(warning, !Catch::Contains("CUDA graph")); });
  Trial trial{*device, GENERATE(DType::F32, DType::BF16), 0};
  const auto offsets =
      GENERATE(std::vector<std::int32_t>{0, 9, 10, 22}, std::vector<std::int32_t>{0, 12, 24});
  constexpr std::size_t rows = 24;
  const compute::Heads heads{2, 1, 16};
  const compute::Tensor on_device =
      trial.upload(DType::I32, 1, offsets.size(), {offsets.begin(), offsets.end()});
  const compute::Tensor input = trial.working(rows, 8);
  const compute::Tensor weight = trial.working(8, heads.qkv_cols());
  compute::PackedAttentionBackward op{{{on_device, offsets, offsets.size() - 1, 12, rows},
                                       heads,
                                       0,
                                       trial.working(rows, heads.qkv_cols()),
                                       trial.working(rows, heads.query_cols()),
                                       trial.uniform(DType::F32, rows, heads.queries)},
                                      trial.working(rows, heads.query_cols()),
                                      trial.working(rows, heads.qkv_cols())};
  const compute::Tensor result = trial.working(rows, heads.qkv_cols());
  const std::function<void()> layer = [&] {
    const std::vector<std::int32_t> short_lived(offsets.begin(),
                                                offsets.end());  // A graph must not read it later.
    op.forward.sequences.host_offsets = short_lived;
    device->run(compute::MatMul{{input}, {weight}, {op.forward.qkv}});
    device->run(op.forward);
    device->run(op);
    device->copy(compute::Stream::Compute, op.d_qkv, result);
  };

  std::unique_ptr<compute::Recording> recording;
  for (int step = 0; step < 4; ++step) {
    device->copy(compute::Stream::Compute, trial.working(rows, 8), input);
    device->run(compute::Replay{&recording, &layer});
    const std::vector<float> replayed = trial.download(result);
    layer();
    CHECK(replayed == trial.download(result));
  }
}

TEST_CASE("a group of one sums bf16, with or without NCCL", "[nccl]") {
  const auto device = open_quietly();
  const auto collective = GENERATE(true, false) ? device->join({0}, std::vector{device->introduce({0})}, 60s)
                                                : device->alone(60s);
  Trial trial{*device, DType::BF16, 0};
  const compute::Tensor whole = trial.working(1, 5);
  const compute::Tensor shard = trial.working(1, 5);
  const std::vector<float> expected = trial.download(whole);
  const compute::Event done = device->make_event();
  collective->all_reduce(whole);
  collective->reduce_scatter(whole, shard);
  device->record(compute::Stream::Collective, done);
  collective->synchronize(done);
  CHECK(trial.download(shard) == expected);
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
