// Which way attention runs on an emulated GPU, and what that costs in plans and memory.

#include <troupe/gpu/cuda.hpp>

#include <catch2/catch.hpp>

#include <random>

#include "attention/fused_shapes.hpp"
#include "compute/kernel_checks.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/scoped_variable.hpp"
#include "gpu/warnings.hpp"
#include "handles.hpp"

namespace troupe::gpu {
namespace {

using Catch::Contains;
using compute::DType;
using emulator::counts;
using testing::PackedTrial;
using testing::Trial;

struct AttentionCost {
  std::size_t plans = counts().cudnn_plans;
  std::size_t fused_runs = counts().fused_attentions;
  std::size_t ragged_runs = counts().ragged_attentions;
};

/// Compares both passes with their twins.
AttentionCost cost_of_packed(compute::Device& device, const PackedTrial& shape, DType type = DType::BF16,
                             std::size_t misalignment = 0) {
  const AttentionCost before;
  testing::compare_with_twin(
      device, type, [&](Trial& trial) { testing::try_packed_attention(trial, shape); }, misalignment);
  const AttentionCost after;
  return {after.plans - before.plans, after.fused_runs - before.fused_runs,
          after.ragged_runs - before.ragged_runs};
}

TEST_CASE("attention in bf16 is fused, and one warning says when it cannot be") {
  testing::Warnings warnings;
  const auto device = open_cuda_device(0, warnings.listener());
  const auto fused_runs = [&](DType type, std::size_t head_width, std::size_t sequences = 2) {
    const std::size_t before = counts().fused_attentions;
    testing::compare_with_twin(
        *device, type, [&](Trial& trial) { testing::try_attention(trial, {sequences, 5, 3, head_width}); });
    return counts().fused_attentions - before;
  };
  CHECK(fused_runs(DType::BF16, 8) == 2);
  CHECK(fused_runs(DType::F32, 8) == 0);
  CHECK(fused_runs(DType::BF16, 8, 1) == 0);
  CHECK(warnings.heard.empty());
  CHECK(fused_runs(DType::BF16, 6) == 0);
  CHECK(fused_runs(DType::BF16, 136) == 1);
  REQUIRE(warnings.heard.size() == 1);
  CHECK_THAT(warnings.heard[0], Contains("heads of width 6") && Contains("multiple of 8"));
}

TEST_CASE("a few plans serve packed batches of any lengths, in little memory", "[ATTENTION-2][ATTENTION-3]") {
  const bool hopper = GENERATE(true, false);
  const std::size_t window = GENERATE(0U, 7U);
  CAPTURE(hopper, window);
  const testing::ScopedVariable machine{"STAND_IN_GPUS", hopper ? "h" : "a"};
  testing::Warnings warnings;
  const auto device = open_cuda_device(0, warnings.listener());
  counts().largest_allocation = 0;
  PackedTrial shape{
      .heads = {2, 1, 8}, .window = window, .most_sequences = 500, .most_length = 2000, .most_rows = 400};

  shape.lengths = {3, 130, 1, 9, 2, 17};  // These are padded to 128 or 256 rows.
  const AttentionCost first = cost_of_packed(*device, shape);
  CHECK(first.plans == (hopper ? 1 + 2 : 2 + 2));
  CHECK(first.ragged_runs == (hopper ? 1 : 0));

  std::mt19937 random{1};
  for (std::size_t batch = 0; batch < 4; ++batch) {
    shape.lengths = {batch == 0 ? 141U : 2U};
    for (std::size_t more = 0; more <= 2 * batch; ++more) shape.lengths.push_back(1 + random() % 20);
    shape.padding = batch;
    const AttentionCost later = cost_of_packed(*device, shape);
    CHECK(later.plans == 0);
    CHECK(later.fused_runs >= 2);
  }
  CHECK(counts().largest_allocation < shape.most_sequences * shape.most_length * sizeof(float));
  CHECK(warnings.heard.empty());
}

TEST_CASE("a full batch of equal lengths takes one dense plan for each pass") {
  const testing::ScopedVariable machine{"STAND_IN_GPUS", GENERATE("h", "a")};
  const AttentionCost cost = cost_of_packed(
      *open_cuda_device(), {.heads = {4, 2, 8}, .lengths = {12, 12, 12}, .window = 5, .padding = 3});
  CHECK(cost.plans == 2);
  CHECK(cost.fused_runs == 2);
  CHECK(cost.ragged_runs == 0);
}

TEST_CASE("a short prompt waits for no plan and uses none, but a long one does", "[ATTENTION-1]") {
  const auto device = open_cuda_device();
  const auto cost_of = [&](std::vector<std::size_t> lengths) {
    return cost_of_packed(*device, {.heads = {1, 1, 8},
                                    .lengths = std::move(lengths),
                                    .window = 4,
                                    .most_sequences = 8,
                                    .most_length = 1100,
                                    .most_rows = 1100});
  };
  CHECK(cost_of({19}).plans == 0);
  CHECK(cost_of({19, 2}).plans == 2);
  CHECK(cost_of({19}).fused_runs == 0);
  CHECK(cost_of({1030}).fused_runs == 2);
}

TEST_CASE("packed sequences at odd addresses are still fused") {
  const AttentionCost cost =
      cost_of_packed(*open_cuda_device(), {.heads = {2, 1, 8}, .lengths = {8, 8}}, DType::BF16, 1);
  CHECK(cost.fused_runs >= 2);
  CHECK(cost.ragged_runs == 0);
}

TEST_CASE("one warning says what it costs when cuDNN declines packed sequences") {
  testing::Warnings warnings;
  const auto device = open_cuda_device(0, warnings.listener());
  const std::size_t width = GENERATE(8U, 6U);
  emulator::controls().cudnn_refuses_ragged = true;
  for (const std::size_t window : {0U, 2U}) {
    const AttentionCost cost =
        cost_of_packed(*device, {.heads = {2, 1, width}, .lengths = {5, 3}, .window = window});
    CHECK((cost.fused_runs != 0) == (width == 8));
  }
  emulator::controls().cudnn_refuses_ragged = false;
  REQUIRE(warnings.heard.size() == 1);
  CHECK_THAT(warnings.heard[0],
             Contains(width == 8 ? "padded batches: they need cuDNN 9.6" : "matrix multiplications"));
}

TEST_CASE("unfused attention makes no cuBLAS plan for lengths that are merely new", "[ATTENTION-2]") {
  const auto device = open_cuda_device();
  const auto creations_for = [&](std::vector<std::size_t> lengths) {
    const std::size_t before = counts().creations;
    cost_of_packed(*device,
                   {.heads = {2, 1, 8},
                    .lengths = std::move(lengths),
                    .most_sequences = 9,
                    .most_length = 64,
                    .most_rows = 200},
                   DType::F32);
    return counts().creations - before;
  };
  const std::size_t first = creations_for({33, 9, 16});
  const std::size_t repeated = creations_for({33, 9, 16});  // Just the trial's own tensors.
  CHECK(repeated < first);
  CHECK(creations_for({11, 50, 13}) == repeated);
}

TEST_CASE("a backward pass that is cut down to a workspace gives the bits of a whole one", "[ATTENTION-3]") {
  constexpr std::size_t head_bytes = fused_tile * fused_tile * sizeof(compute::BFloat16);
  const auto [heads_that_fit, runs] =
      GENERATE(table<std::size_t, std::size_t>({{13, 2}, {7, 4}, {5, 12}, {1, 12}}));
  const auto device = open_cuda_device();
  Trial trial{*device, DType::BF16, 0};
  const compute::Heads heads{6, 3, 8};
  const compute::Tensor like_output = trial.working(32, heads.query_cols());
  DenseBatch batch{4,
                   8,
                   heads,
                   0,
                   {trial.working(32, heads.qkv_cols()), like_output,
                    trial.uniform(DType::F32, 32, heads.queries), trial.working(32, heads.query_cols())}};
  const auto gradient_within = [&](std::size_t most_score_bytes) {
    batch.tensors.d_qkv = trial.working(32, heads.qkv_cols());
    const auto stream = make_stream(Priority::Normal);
    Queue queue{stream.get(), 1};
    const FusedShape shape = dense_shape_of(batch, FusedLayout::Dense, true, most_score_bytes);
    run_dense_plan(*make_fused_attention(queue, {9, 0})->plan(shape), shape, batch, nullptr);
    emulator::wait_for_all_streams();
    return trial.download(batch.tensors.d_qkv);
  };
  const std::vector<float> whole = gradient_within(most_fused_score_bytes);
  const std::size_t before = counts().fused_attentions;
  CHECK(gradient_within(heads_that_fit * head_bytes) == whole);
  CHECK(counts().fused_attentions - before == runs);
}

}  // namespace
}  // namespace troupe::gpu
