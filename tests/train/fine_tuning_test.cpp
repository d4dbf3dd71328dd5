#include "train/tiny_job.hpp"

#include <catch2/catch.hpp>

#include <cmath>

namespace troupe::train {
namespace {

using Catch::Contains;

struct FineTuningJob : TinyJob {
  void start_from(const ModelShape& shape) {
    config.model.from = folder / "other";
    save_model(config.model.from, ModelFiles::describe(shape), testing::tiny_weights());
  }

  /// On the training data.
  [[nodiscard]] double loss_of(const std::string& model) const {
    return evaluate(runtime, folder / model, {.data = config.data, .micro_batch = 7}).loss;
  }
};

TEST_CASE_METHOD(FineTuningJob, "a checkpoint resumes with tensor parallelism and offload, and without them",
                 "[ENGINE-1]") {
  start_from(testing::tiny_llama());
  std::vector<StepResult> results;
  const auto go_on = [&](std::size_t workers, std::size_t tensor_ranks, std::size_t stage, bool offload) {
    config.run.steps = results.size() + 2;
    config.run.workers = workers;
    config.run.tensor_parallel = tensor_ranks;
    config.run.zero_stage = stage;
    config.run.offload = offload;
    std::ranges::copy(train("out", true), std::back_inserter(results));
  };
  go_on(4, 2, 3, false);
  go_on(3, 1, 1, true);
  go_on(3, 3, 0, true);
  go_on(2, 2, 2, false);
  go_on(1, 1, 1, false);
  CHECK(results.size() == 10);
  testing::check_llama_against_pytorch(results);
}

TEST_CASE_METHOD(FineTuningJob, "LoRA, bf16 state and tensor parallelism each resume bit for bit",
                 "[CHECKPOINT-1]") {
  start_from(testing::tiny_family("qwen3"));
  config.run.checkpoint_every = 4;
  std::string file = "model/model.safetensors";
  SECTION("LoRA") {
    config.lora = {.rank = 2};
    file = "model/adapter_model.safetensors";
  }
  SECTION("bf16") { config.run.precision = config.optimizer.state = Precision::Bf16; }
  SECTION("tensor parallelism") { config.run.tensor_parallel = 2; }
  train("out");
  const std::string unbroken = bytes_in(folder / "out" / file);
  remove_all(folder / "out/model");
  remove_all(folder / "out/checkpoints/step-10");
  CHECK(train("out", true).size() == 2);
  CHECK((bytes_in(folder / "out" / file) == unbroken));
}

TEST_CASE_METHOD(FineTuningJob, "an adapter starts as its base, learns, and is the same model once merged") {
  if (GENERATE(false, true)) start_from(testing::tiny_family("qwen2"));
  config.run.steps = 1;
  const double base_loss = train("full").front().loss;

  config.lora = {.rank = 2};
  config.run.steps = 10;
  config.data.validation = config.data.train;
  CHECK(train("out").front().loss == Approx(base_loss).epsilon(1e-6));
  config.data.validation.clear();
  const double adapted = last.at("validation_loss");
  CHECK(adapted < loss_of(config.model.from) - 0.01);
  CHECK(!exists(folder / "out/model/model.safetensors"));
  const auto shard = [&](const char* checkpoint) {
    std::uintmax_t bytes = 0;
    for (const auto& file : std::filesystem::directory_iterator{folder / checkpoint})
      bytes += file.file_size();
    return bytes;
  };
  CHECK(shard("out/checkpoints/step-10") < shard("full/checkpoints/step-1") / 2);

  merge_adapter(folder / "out/model", folder / "merged");
  CHECK(loss_of("out/model") == Approx(adapted).epsilon(1e-5));
  CHECK(loss_of("merged") == Approx(adapted).epsilon(1e-5));

  config.lora = {.from = folder / "out/model"};
  config.optimizer.learning_rate = 0;
  config.run.batch = 50;  // Every sequence there is.
  config.run.steps = 1;
  CHECK(train("again").front().loss == Approx(adapted).epsilon(1e-5));
}

TEST_CASE_METHOD(FineTuningJob, "settings that cannot work are refused by name before any work") {
  std::string name;
  SECTION("a target that the model lacks") {
    config.lora = {.targets = {"q_proj"}};
    name = "q_proj";
  }
  SECTION("LoRA without a model") {
    config.lora.emplace();
    config.model = {.shape = testing::tiny_llama()};
    name = "model.from";
  }
  SECTION("workers that do not form groups") {
    config.run.tensor_parallel = 3;
    name = "run.tensor_parallel";
  }
  SECTION("validation without data") {
    config.run.validate_every = 2;
    name = "data.validation";
  }
  SECTION("a best checkpoint without validation") {
    config.run.keep_best = true;
    name = "run.keep_best";
  }
  SECTION("two warm-ups") {
    config.optimizer.warmup_steps = 1;
    config.optimizer.warmup_share = 0.5;
    name = "optimizer.warmup_share";
  }
  CHECK_THROWS_WITH(train("out"), Contains(name));
  CHECK(!exists(folder / "out"));
}

TEST_CASE_METHOD(FineTuningJob,
                 "a run validates as it goes, and keeps its best checkpoint through a resume") {
  // Training on the first tokens makes these ever less likely.
  config.data.train = {folder.write("same.bin", std::string(2000, '\0'))};
  config.data.validation = {folder / "tokens.bin"};
  config.optimizer.learning_rate = 0.02;
  config.run.validate_every = 2;
  config.run.keep_best = true;
  config.run.keep_checkpoints = 1;
  config.run.checkpoint_every = 3;
  std::map<double, double> losses;
  after_step = [&] {
    if (last.contains("validation_loss")) losses[last.at("step")] = last.at("validation_loss");
  };
  config.run.steps = 6;
  train("out");
  config.run.steps = 9;
  train("out", true);
  REQUIRE(losses.size() == 5);
  REQUIRE(std::ranges::min_element(losses, {}, [](const auto& entry) { return entry.second; })->first == 2);
  CHECK(verify_checkpoint(folder / "out/checkpoints/step-2").step == 2);
  CHECK(std::distance(std::filesystem::directory_iterator{folder / "out/checkpoints"}, {}) == 2);
  DataConfig held_out = config.data;
  held_out.train = std::exchange(held_out.validation, {});
  CHECK(evaluate(runtime, folder / "out/model", {held_out}).loss == Approx(losses.at(2)).epsilon(1e-5));

  config.run.steps = 11;
  std::string outcome = "The model is that of step 9";
  SECTION("other validation data starts the search anew") {
    config.data.validation = {folder.write("other.bin", bytes_in(folder / "tokens.bin").substr(0, 600))};
  }
  SECTION("so does the loss of the best checkpoint") { remove_all(folder / "out/checkpoints/step-2"); }
  SECTION("without the setting, the best checkpoint still stays") {
    config.run.keep_best = false;
    outcome = "step-2, is kept";
  }
  train("out", true);
  CHECK_THAT(notices, Contains(outcome));
  CHECK(exists(folder / "out/checkpoints" / (config.run.keep_best ? "step-9" : "step-2")));
}

TEST_CASE_METHOD(FineTuningJob, "a resumed adapter must have its rank and its targets") {
  start_from(testing::tiny_llama());
  config.lora = {.rank = 2, .targets = {"gate_proj"}};
  train("out");
  config.run.steps = 11;
  config.lora = {.rank = 2, .targets = {"up_proj"}};  // Its tensors have the same names and shapes.
  CHECK_THROWS_WITH(train("out", true), Contains("lora.targets") && Contains("gate_proj"));
  config.lora = {.rank = 3, .targets = {"gate_proj"}};
  CHECK_THROWS_WITH(train("out", true), Contains("lora.rank is 3"));
}

TEST_CASE_METHOD(FineTuningJob, "a model exported in bf16 is half the size, and nearly the same") {
  train("full");
  config.run.export_precision = Precision::Bf16;
  train("half");
  CHECK(file_size(folder / "half/model/model.safetensors") <
        file_size(folder / "full/model/model.safetensors") * 6 / 10);
  CHECK_THAT(bytes_in(folder / "half/model/config.json"), Contains("bfloat16"));
  CHECK(loss_of("half/model") == Approx(loss_of("full/model")).epsilon(1e-2));

  const Evaluation result = evaluate(runtime, folder / "full/model", {.data = config.data, .workers = 3});
  CHECK(result.tokens == 550);
  CHECK(result.perplexity == Approx(std::exp(loss_of("full/model"))));
}

TEST_CASE_METHOD(FineTuningJob, "packing gives the steps of a run without it") {
  start_from(testing::tiny_family("mistral"));
  std::string rows;
  for (int row = 0; row < 50; ++row) {
    rows += "{\"input_ids\": [7";
    for (int token = 0; token <= row * 5 % 11; ++token)
      rows += ", " + std::to_string((row + token * token) % 53);
    rows += "]}\n";
  }
  config.data.train = {folder.write("rows.jsonl", rows)};
  config.data.sequence_length = 13;
  const std::vector<StepResult> plain = train("plain");
  config.data.packing = true;
  config.run.micro_batch = 1;
  config.run.zero_stage = 3;
  testing::check_same_steps(train("packed"), plain);
}

}  // namespace
}  // namespace troupe::train

void troupe::testing::register_code(Registry& code) { train::add_to(code); }
