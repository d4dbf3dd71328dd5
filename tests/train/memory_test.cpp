#include <troupe/train/train.hpp>

#include "support/scratch_folder.hpp"
#include "trainer/memory_check.hpp"

#include <catch2/catch.hpp>

namespace troupe::train {
namespace {

using Catch::Contains;

constexpr double bytes_of_a_gib = 1 << 30U;

TEST_CASE("a run that cannot fit in memory is told what would help") {
  ModelPlan plan{
      .texts = ModelFiles::describe(
                   {.layers = 12, .heads = 12, .width = 768, .context = 1024, .vocabulary = 50'257})
                   .texts,
      .checkpoints = "checkpoints",
      .run = {.batch = 128, .workers = 2},
      .longest = 1024};
  const auto require = [&](double gibs, std::size_t ranks = 2) {
    require_memory({&plan, 1}, {gibs * bytes_of_a_gib, ranks});
  };
  CHECK_NOTHROW(require(200));
  CHECK_THROWS_WITH(require(8), Contains("8.0 GiB is available; run.micro_batch = 1 would need"));
  CHECK_THROWS_WITH(require(30), Contains("; run.recompute = true would need"));
  CHECK_THROWS_WITH(require(1), Contains("a smaller model"));
  plan.run.micro_batch = 1;
  const double needed = 2 * plan.memory_per_rank().device / bytes_of_a_gib;
  CHECK_NOTHROW(require(needed, 1));
  plan.run.micro_batch.reset();
  CHECK_THROWS_WITH(require(needed), Contains("run.micro_batch = 1 with run.recompute = true"));
}

TEST_CASE("7B fits in 80 GB with offload or all in bf16, and so does LoRA on 14B") {
  // Qwen2.5-7B, which is the largest of its class.
  Config config{.model = {.shape = {.layers = 28,
                                    .heads = 28,
                                    .width = 3584,
                                    .context = 32'768,
                                    .vocabulary = 152'064,
                                    .inner_width = 18'944,
                                    .architecture = Architecture::Llama,
                                    .kv_heads = 4,
                                    .tied_head = false,
                                    .family = "qwen2"}},
                .data = {.train = {"unread.txt"}, .sequence_length = 2048},
                .run = {.steps = 1,
                        .batch = 1,
                        .precision = Precision::Bf16,
                        .device = DeviceChoice::Cuda,
                        .output = "unwritten",
                        .recompute = true}};
  constexpr double room = 76e9;  // The CUDA libraries need the rest.
  CHECK(estimate_memory(config).parameters == 7'615'616'512);
  CHECK(estimate_memory(config).device_bytes > 80e9);
  SECTION("offload") { config.run.offload = true; }
  SECTION("all in bf16") { config.optimizer.state = Precision::Bf16; }
  SECTION("LoRA on Qwen2.5-14B") {
    ModelShape& shape = config.model.shape;
    shape.layers = 48;
    shape.heads = 40;
    shape.kv_heads = 8;
    shape.width = 5120;
    shape.inner_width = 13'824;
    testing::ScratchFolder folder;
    folder.write("config.json", ModelFiles::describe(shape).texts.at("config.json"));
    config.model = {.from = folder / ""};
    config.lora.emplace();
    CHECK(estimate_memory(config).trained_parameters == 68'812'800);
    CHECK(estimate_memory(config).device_bytes < room / 2);
    return;
  }
  CHECK(estimate_memory(config).device_bytes < room);
}

}  // namespace
}  // namespace troupe::train
