#include <troupe/train/config.hpp>

#include "config/config_rules.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>

namespace troupe::train {
namespace {

using Catch::Contains;

constexpr std::string_view least_config = R"([model]
layers = 2
heads = 4
width = 32
context = 16
vocabulary = 256
[data]
train = ["a.txt", "more/*.txt"]
[run]
steps = 1e3
)";

/// Reads and checks `least_config` with one override.
void check_with(const std::string& assignment) {
  testing::ScratchFolder folder;
  const Config config = read_config(folder.write("run.toml", least_config), {assignment});
  check_shape(config.model.shape);
  check_config(config, config.model.shape);
}

TEST_CASE("paths are relative to the config, and those of --set to the current folder") {
  testing::ScratchFolder folder;
  const Config config = read_config(folder.write("run.toml", least_config), {"data.validation=2024"});
  CHECK(config.data.train == std::vector<std::string>{folder / "a.txt", folder / "more/*.txt"});
  CHECK(config.data.validation == std::vector<std::string>{std::filesystem::current_path() / "2024"});
  CHECK(config.run.output == folder / "runs/run");
  CHECK(config.run.steps == 1000);
}

TEST_CASE("--set takes TOML or a bare string, and the last one counts") {
  testing::ScratchFolder folder;
  const Config config =
      read_config(folder.write("run.toml", least_config),
                  {"run.steps=5", "run.steps = 7", "optimizer.betas=[0.8, 0]", "run.precision=bf16",
                   "optimizer.schedule=\"constant\"", "data.locality=false", "optimizer.clip_norm=2"});
  CHECK(config.run.steps == 7);
  CHECK(config.optimizer.beta1 == 0.8);
  CHECK(config.optimizer.beta2 == 0);
  CHECK(config.run.precision == Precision::Bf16);
  CHECK(config.optimizer.schedule == Schedule::Constant);
  CHECK(config.data.locality == false);
  CHECK(config.optimizer.clip_norm == 2);
}

TEST_CASE("a bad setting is named, with what would work") {
  const auto [assignment, message] = GENERATE(table<std::string, std::string>({
      {"optimizer.learning_rat=1",
       "unknown key optimizer.learning_rat; did you mean optimizer.learning_rate?"},
      {"data.batch_size=1", "did you mean run.batch?"},
      {"optimiser.lr=1", "did you mean optimizer.learning_rate?"},
      {"run.steps", "must have the form section.key=value"},
      {"run.steps=-1", "run.steps is -1; it must be a whole number"},
      {"run.batch=2.5", "run.batch is 2.5"},
      {"run.workers=0", "run.workers is 0; it must be from 1 to 4096"},
      {"run.zero_stage=4", "run.zero_stage is 4; it must be from 0 to 3"},
      {"run.device=gpu", R"(run.device is gpu; it must be "cpu" or "cuda" or "auto")"},
      {"run.epochs=0", "run.epochs is 0; it must be finite, and above 0"},
      {"data.chat_format=alpaca", R"(it must be "chatml" or "llama3" or "plain")"},
      {"data.system_prompt=Be brief.", "data.system_prompt needs data.chat_format"},
      {"data.shuffle=yes", "it must be true or false"},
      {"data.sequence_length=17", "data.sequence_length is 17; it must be from 1 to the model's context, 16"},
      {R"(data.train="data\new.txt")", "with / between folders"},
      {"model.width=30", "model.width is 30, which model.heads (4) does not divide"},
      {"model.layers=99999999999", "model.layers is 99999999999"},
      {"model.architecture=bert", "model.architecture is bert"},
      {"model.kv_heads=2", R"(model.kv_heads needs model.architecture = "llama")"},
      {"model.from=folder", "model.layers cannot be given with model.from"},
      {"optimizer.learning_rate=nan", "optimizer.learning_rate is nan"},
      {"optimizer.betas=[0.9, 1]", "optimizer.betas is 1"},
  }));
  CHECK_THROWS_WITH(check_with(assignment), Contains(message));
  CHECK_THROWS_AS(check_with(assignment), InvalidArgument);
}

TEST_CASE("epochs stand in for steps") {
  testing::ScratchFolder folder;
  const Config set = read_config(folder.write("run.toml", least_config), {"run.epochs=1.5"});
  CHECK(set.run.epochs == 1.5);
  CHECK(set.run.steps == 0);
  const Config both = read_config(folder.write("run.toml", std::string{least_config} + "epochs = 2"));
  CHECK_THROWS_WITH(check_config(both, both.model.shape), Contains("both given"));

  CHECK(steps_for_epochs(2, 10, 4) == 5);
  CHECK(steps_for_epochs(1, 10, 4) == 3);
  CHECK(steps_for_epochs(1.1, 100, 10) == 11);
  CHECK(steps_for_epochs(1e-9, 10, 4) == 1);
  CHECK(steps_for_epochs(2, 10, 3, 12) == 3);
  CHECK(steps_for_epochs(1, 10, 4, 40) == 0);
  CHECK_THROWS_WITH(steps_for_epochs(1e30, 10, 4), Contains("run.epochs is 1e+30"));
}

TEST_CASE("a fault in the file is given with its line") {
  testing::ScratchFolder folder;
  const auto read_with = [&](const std::string& more) {
    return read_config(folder.write("run.toml", std::string{least_config} + more));
  };
  CHECK_THROWS_WITH(read_with("sead = 1\n"),
                    Contains("run.toml:11: unknown key run.sead; did you mean run.seed?"));
  CHECK_THROWS_WITH(read_with("seed = \"one\"\n"), Contains("run.toml:11: run.seed is \"one\""));
  CHECK_THROWS_WITH(read_with("seed: 1\n"), Contains("run.toml:11: this is not valid TOML"));
  CHECK_THROWS_WITH(read_with(std::string(70'000, '#')), Contains("the limit for such a file"));
  CHECK_THROWS_WITH(read_config(folder.write("run.toml", "'run.steps' = 5\n" + std::string{least_config})),
                    Contains("run.toml:1: run.steps is also given at") && Contains("run.toml:11; keep one"));
  CHECK_THROWS_WITH(read_config(folder.write("empty.toml", "")), Contains("model.layers is missing"));
  CHECK_THROWS_WITH(read_config(folder / "gone.toml"), Contains("gone.toml"));
}

}  // namespace
}  // namespace troupe::train
