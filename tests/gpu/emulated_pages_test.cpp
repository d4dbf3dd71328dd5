// Which way attention to pages runs on an emulated GPU, and how many plans that takes.

#include <troupe/gpu/cuda.hpp>

#include <catch2/catch.hpp>

#include "attention/paged_shapes.hpp"
#include "compute/kernel_checks.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/warnings.hpp"

namespace troupe::gpu {
namespace {

/// Each trial has two passes of prefill and two of decoding, and is compared with its twin.
struct PagedTrials {
  struct Cost {
    std::size_t plans;
    std::size_t prefill_runs;
    std::size_t decoding_runs;

    bool operator==(const Cost&) const = default;
  };

  testing::Warnings warnings;
  std::unique_ptr<CudaDevice> device = open_cuda_device(0, warnings.listener());

  [[nodiscard]] Cost cost_of(const compute::Heads& heads, const std::vector<std::size_t>& prompts,
                             std::size_t window = 0, compute::DType type = compute::DType::BF16,
                             std::size_t misalignment = 0) const {
    const emulator::Counts& counts = emulator::counts();
    const std::size_t plans = counts.cudnn_plans;
    const std::size_t runs = counts.fused_attentions;
    const std::size_t ragged_runs = counts.ragged_attentions;
    testing::compare_with_twin(
        *device, type,
        [&](testing::Trial& trial) { testing::try_paged_attention(trial, heads, prompts, window); },
        misalignment);
    const std::size_t prefill_runs = counts.ragged_attentions - ragged_runs;
    return {counts.cudnn_plans - plans, prefill_runs, counts.fused_attentions - runs - prefill_runs};
  }
};

TEST_CASE_METHOD(PagedTrials, "one plan for prefill and one for decoding serve pages at any lengths",
                 "[PAGES-1][PAGES-2]") {
  const std::size_t window = GENERATE(0U, 21U);
  CHECK(cost_of({4, 2, 8}, {260, 1, 16}, window) == Cost{2, 2, 2});
  CHECK(cost_of({4, 2, 8}, {128, 0, 257}, window) == Cost{0, 2, 2});
  CHECK(warnings.heard.empty());
}

TEST_CASE_METHOD(PagedTrials, "pages in fp32 or at odd addresses take Troupe's kernel, without a warning") {
  CHECK(cost_of({2, 1, 8}, {17, 2}, 0, compute::DType::F32) == Cost{0, 0, 0});
  CHECK(cost_of({2, 1, 8}, {17, 2}, 0, compute::DType::BF16, 1) == Cost{0, 0, 0});
  CHECK(warnings.heard.empty());
}

TEST_CASE_METHOD(PagedTrials, "one warning says when cuDNN declines paged attention") {
  emulator::controls().cudnn_refuses_ragged = true;
  CHECK(cost_of({2, 1, 8}, {17, 2}) == Cost{1, 0, 2});
  emulator::controls().cudnn_refuses_ragged = false;
  CHECK(cost_of({2, 1, 6}, {17, 2}) == Cost{0, 0, 0});
  REQUIRE(warnings.heard.size() == 1);
  CHECK_THAT(warnings.heard[0],
             Catch::Contains("paged attention for prompts") && Catch::Contains("ragged offsets"));
}

TEST_CASE_METHOD(PagedTrials, "more query tiles than a plan holds take several runs", "[PAGES-2]") {
  // The second prefill has 1 to 195 rows in each sequence, which make 128 + 2 * 67 tiles.
  static_assert(QueryTiles::most == 256);
  CHECK(cost_of({1, 1, 8}, std::vector<std::size_t>(195, 1)).prefill_runs == 1 + 2);
}

}  // namespace
}  // namespace troupe::gpu
