#include <troupe/actors/cluster_state.hpp>
#include <troupe/train/train.hpp>

#include "files/hugging_face.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

#include <algorithm>
#include <numeric>

namespace troupe::train {
namespace {

ModelShape generating_shape(Architecture architecture) {
  if (architecture == Architecture::Gpt2) return testing::TinyRun{}.model;
  return {.layers = 3,
          .heads = 4,
          .width = 24,
          .context = 13,
          .vocabulary = 53,
          .inner_width = 37,
          .architecture = architecture,
          .kv_heads = 2,
          .tied_head = false};
}

struct ModelOnDisk {
  explicit ModelOnDisk(Architecture architecture) {
    save_model(folder, ModelFiles::describe(generating_shape(architecture)), testing::tiny_weights());
  }

  testing::ScratchFolder scratch;
  std::filesystem::path folder = scratch / "model";
  Generator::Batch prompts{{5, 17, 2}, {52}, {9, 8, 7, 6, 5, 4, 3, 2, 1}};
};

auto close_to(std::span<const float> logits, Precision precision) {
  return [expected = std::vector(logits.begin(), logits.end()), precision](std::span<const float> actual) {
    CHECK_THAT(std::vector(actual.begin(), actual.end()),
               Catch::Approx(expected).margin(precision == Precision::Fp32 ? 1e-5 : 0.1));
  };
}

TEST_CASE("each prompt of a batch gets what it would alone, also past the context") {
  const ModelOnDisk model{GENERATE(Architecture::Gpt2, Architecture::Llama)};
  Generator generator{model.folder, {.most_prompts = 2}};
  Generator::Batch streamed(model.prompts.size());
  const Generator::Batch made = generator.generate_batch(
      model.prompts, {.max_tokens = 12,
                      .seed = 7,
                      .top_k = 20,
                      .on_prompt_token = [&](std::size_t prompt, std::int32_t token) {
                        streamed.at(prompt).push_back(token);
                      }});
  CHECK(streamed == made);
  for (std::size_t index = 0; index < model.prompts.size(); ++index) {
    CHECK(made[index].size() == 12);
    CHECK(made[index] ==
          generator.generate(model.prompts[index], {.max_tokens = 12, .seed = 7 + index, .top_k = 20}));
  }
  CHECK_THROWS_WITH(generator.generate_batch({{1}, std::vector<std::int32_t>(14)}),
                    "prompt 2 has 14 tokens, and the model's context is 13");
}

TEST_CASE("a Generator's cache grows with its calls") {
  const testing::ScratchFolder scratch;
  ModelShape shape = generating_shape(Architecture::Llama);
  shape.context = 512;
  save_model(scratch / "model", ModelFiles::describe(shape), testing::tiny_weights());
  const Runtime runtime = testing::start_cluster();
  Generator fixed{scratch / "model", {.cache_tokens = 512}};
  Generator whole{scratch / "model", {.most_prompts = 1}};
  Generator spread{runtime, scratch / "model", {.tensor_split = {1, 1}, .most_prompts = 1}};
  for (const std::size_t tokens : {3, 200, 40}) {
    const SamplingOptions sampling{.max_tokens = tokens, .top_k = 3};
    const Generator::Batch expected = fixed.generate_batch({{1, 2}}, sampling);
    CHECK(whole.generate_batch({{1, 2}}, sampling) == expected);
    CHECK(spread.generate_batch({{1, 2}}, sampling) == expected);
  }
}

TEST_CASE("every split gives the unsplit logits and tokens", "[SPLIT-1][SPLIT-2]") {
  const Runtime runtime = testing::start_cluster();
  const ModelOnDisk model{GENERATE(Architecture::Gpt2, Architecture::Llama)};
  const Precision precision = GENERATE(Precision::Fp32, Precision::Bf16);
  Generator whole{model.folder, {.precision = precision}};
  const auto expected = whole.next_logits(model.prompts);
  const SamplingOptions sampling{.max_tokens = 6};

  // The last two hold shares that round to no rows: of any matrix, and of all but the largest.
  const std::vector<std::vector<double>> splits{{3, 1}, {0, 1}, {1, 0, 1}, {0, 0, 0}, {1, 1e-6}, {1, 100}};
  for (const SplitMode mode : {SplitMode::Layer, SplitMode::Row}) {
    for (const std::vector<double>& split : splits) {
      CAPTURE(precision, mode, split);
      Generator spread{
          runtime, model.folder, {.precision = precision, .tensor_split = split, .split_mode = mode}};
      const auto batched = spread.next_logits(model.prompts);
      for (std::size_t index = 0; index < expected.size(); ++index)
        close_to(expected[index], precision)(batched.at(index));
      close_to(expected[1], precision)(spread.next_logits({model.prompts[1]}).at(0));
      CHECK(spread.generate_batch(model.prompts, sampling) == whole.generate_batch(model.prompts, sampling));
      CHECK(spread.weight_bytes_by_entry().size() == split.size());
      if (mode == SplitMode::Layer) CHECK(spread.weight_bytes() == whole.weight_bytes());
      const std::vector<std::size_t>& cache = spread.cache_bytes_per_token();
      CHECK(std::reduce(cache.begin(), cache.end()) == whole.cache_bytes_per_token().at(0));
    }
  }
}

TEST_CASE("row mode divides the cache among its devices", "[SPLIT-1]") {
  const Runtime runtime = testing::start_cluster();
  const ModelOnDisk model{Architecture::Llama};
  const std::size_t half = Generator{model.folder}.cache_bytes_per_token().at(0) / 2;
  const Generator spread{runtime, model.folder, {.tensor_split = {1, 1}, .split_mode = SplitMode::Row}};
  CHECK(spread.cache_bytes_per_token() == std::vector{half, half});
}

TEST_CASE("an entry that is zero, or rounds to nothing, has no actor and no weights", "[SPLIT-2]") {
  const auto [split, used] = GENERATE(table<std::vector<double>, std::vector<bool>>({
      {{1, 0}, {true, false}},
      {{0, 1}, {false, true}},
      {{1, 0, 1}, {true, false, true}},
      {{1e-6, 1}, {false, true}},
  }));
  const Runtime runtime = testing::start_cluster();
  const ModelOnDisk model{Architecture::Gpt2};
  const Generator spread{runtime,
                         model.folder,
                         {.tensor_split = split, .split_mode = GENERATE(SplitMode::Layer, SplitMode::Row)}};
  for (std::size_t entry = 0; entry < used.size(); ++entry)
    CHECK((spread.weight_bytes_by_entry().at(entry) > 0) == used[entry]);
  CHECK(std::ssize(list_actors(runtime)) == std::ranges::count(used, true));
}

TEST_CASE("a split needs a cluster, and entries that are proportions") {
  const ModelOnDisk model{Architecture::Gpt2};
  CHECK_THROWS_WITH(Generator(model.folder, {.tensor_split = {1, 1}}),
                    Catch::Contains("needs device actors"));
  CHECK_THROWS_WITH(Generator(testing::start_cluster(), model.folder, {.tensor_split = {1, -2}}),
                    Catch::Contains("entry 2 of the tensor split is -2"));
}

}  // namespace
}  // namespace troupe::train
