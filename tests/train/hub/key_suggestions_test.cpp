#include "config/key_suggestions.hpp"

#include <troupe/train/config.hpp>

#include "config/foreign_keys.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>
#include <iterator>
#include <sstream>

namespace troupe::train {
namespace {

std::vector<std::string> words_in(std::string_view text) {
  std::istringstream stream{std::string{text}};
  return {std::istream_iterator<std::string>{stream}, {}};
}

const std::vector<std::string> some_keys = words_in(
    "model.from model.vocabulary data.train data.sequence_length data.token_type lora.rank lora.alpha "
    "lora.targets "
    "lora.from optimizer.learning_rate optimizer.betas optimizer.weight_decay optimizer.warmup_steps "
    "optimizer.warmup_share run.steps run.batch run.micro_batch run.seed run.zero_stage run.precision "
    "run.offload "
    "run.weights run.validate_every");

TEST_CASE("another trainer's name, or a near spelling, gets Troupe's key") {
  const auto [unknown, keys] = GENERATE(table<std::string, std::string>({
      {"lora.r", "lora.rank"},
      {"lora.lora_alpha", "lora.alpha"},
      {"peft.target_modules", "lora.targets"},
      {"run.eval_steps", "run.validate_every"},
      {"optimizer.warmup_ratio", "optimizer.warmup_share"},
      {"sft.max_length", "data.sequence_length"},
      {"zero_optimization.stage", "run.zero_stage"},
      {"zero_optimization.offload_optimizer.device", "run.offload"},
      {"model.dtype", "run.precision"},
      {"data.dtype", "data.token_type"},
      {"run.max_stpes", "run.steps"},
      {"run.setps", "run.steps"},
      {"run.Micro-Batch", "run.micro_batch"},
      {"optimizer.lerning_rat", "optimizer.learning_rate"},
      {"run.learning_rate", "optimizer.learning_rate"},
      {"seed", "run.seed"},
      {"lroa.from", "lora.from"},
      {"model.vocab", "model.vocabulary"},
      {"optimizer.weight", "optimizer.weight_decay"},
      {"optimizer.warmup", "optimizer.warmup_steps or optimizer.warmup_share"},
  }));
  CAPTURE(unknown);
  CHECK(advice_on_key(unknown, some_keys) == "did you mean " + keys + "?");
}

TEST_CASE("an unrelated key is never suggested") {
  const std::string unknown =
      GENERATE("run.dataloader_num_workers", "run.torch_empty_cache_steps", "lora.bias", "lora.dropout",
               "run.x", "run.", "", ".", "run.per_device_eval_batch_size", "run.min_steps", "run.save_steps",
               "lora.rank_pattern");
  CAPTURE(unknown);
  CHECK_THAT(advice_on_key(unknown, some_keys), !Catch::Contains("did you mean"));
}

TEST_CASE("with nothing to suggest, the choices are listed") {
  CHECK(advice_on_key("lora.bias", some_keys) == "the keys of [lora] are alpha, from, rank, targets");
  CHECK(advice_on_key("lora.r", {"model.from", "run.steps"}) == "the sections are [model], [run]");
}

TEST_CASE("a suggestion fits the keys that the config has") {
  CHECK_THAT(advice_on_key("lora.dropout", {"lora.rank"}), Catch::Contains("without dropout"));
  CHECK_THAT(advice_on_key("data.columns.prompt", {"data.columns", "data.system_prompt"}),
             Catch::StartsWith("did you mean data.columns? It is a whole table, as in {prompt"));
  CHECK_THAT(advice_on_key("sft.gradient_accumulation_steps",
                           {"run.batch", "run.micro_batch", "sft.batch", "sft.micro_batch"}),
             Catch::Contains("sft.batch") && Catch::Contains("sft.micro_batch") && !Catch::Contains("run."));
}

TEST_CASE("every foreign name leads to its key, and only if that exists") {
  for (const ForeignKey& entry : foreign_keys()) {
    if (entry.key.empty()) continue;
    const std::string key{entry.key};
    for (const std::string& name : words_in(entry.names)) {
      CAPTURE(name);
      CHECK_THAT(advice_on_key(name, {key, std::string{entry.second_key}}),
                 Catch::StartsWith("did you mean " + key + "?"));
      CHECK_THAT(advice_on_key(name, {"other.key"}), !Catch::Contains(key));
    }
  }
}

TEST_CASE("a config's error explains gradient accumulation") {
  testing::ScratchFolder folder;
  CHECK_THROWS_WITH(
      read_config(folder.write("run.toml", ""), {"run.gradient_accumulation_steps=4"}),
      Catch::StartsWith("--set: unknown key run.gradient_accumulation_steps; did you mean run.batch?") &&
          Catch::Contains("run.micro_batch"));
}

}  // namespace
}  // namespace troupe::train
