#include <troupe/train/dpo.hpp>

#include "train/post_training/tuning_project.hpp"

#include <catch2/catch.hpp>

#include <numbers>

namespace troupe::train::dpo {
namespace {

using Catch::Contains;

struct DpoProject : TuningProject {
  DpoProject() {
    folder.write("pairs.csv", "prompt,chosen,rejected\n1,yes,no\n2,yes,never\n3,same,same\n44,yes,not\n");
    folder.write("dpo.toml", R"(
      model = {from = "model"}
      data = {train = "pairs.csv", validation = "pairs.csv"}
      optimizer = {learning_rate = 0.01, epsilon = 1e-3}
      run = {steps = 4, batch = 3, output = "out"})");
  }

  void train(const std::vector<std::string>& overrides, bool resume = false) {
    run(runtime, read_config(folder / "dpo.toml", overrides), watched(resume));
  }
};

TEST_CASE_METHOD(DpoProject, "DPO starts at its reference, learns the preference, and resumes bit for bit") {
  const auto [setting, file] = GENERATE(table<std::string, std::string>(
      {{"run.workers=2", "model/model.safetensors"}, {"lora.rank=2", "model/adapter_model.safetensors"}}));
  train({setting});
  CHECK(steps.front().at("loss") == Approx(std::numbers::ln2));
  CHECK(steps.back().at("validation_loss") < 0.68);
  CHECK(steps.back().at("validation_accuracy") == Approx(1));
  CHECK_THAT(notices, Contains("in 1 of 4 pairs an answer is empty, or the two do not differ"));
  const std::string unbroken = saved(file);

  stop_after = 2;
  CHECK_THROWS_AS(train({setting}), Cancelled);
  train({setting}, true);
  CHECK(steps.size() == 2);
  CHECK((saved(file) == unbroken));
}

TEST_CASE_METHOD(DpoProject, "workers, ZeRO 3, pass size and tensor parallelism change only DPO's rounding") {
  train({"data.system_prompt=Be kind."});
  const std::vector<double> plain = column("loss");
  train({"data.system_prompt=Be kind.", "run.workers=4", "run.tensor_parallel=2", "run.zero_stage=3",
         "run.micro_batch=1"});
  CHECK_THAT(column("loss"), Catch::Approx(plain).margin(1e-4));
}

TEST_CASE_METHOD(DpoProject, "a bad setting or row of DPO is named") {
  CHECK_THROWS_WITH(train({"dpo.bta=1"}), Contains("did you mean dpo.beta?"));
  CHECK_THROWS_WITH(train({"dpo.beta=0"}), Contains("dpo.beta is 0"));
  CHECK_THROWS_WITH(train({"data.packing=true"}), Contains("has no meaning for troupe dpo"));
  folder.write("pairs.csv", "prompt,chosen,rejected\n1,yes,no\n2,yes,\n");
  CHECK_THROWS_WITH(train({}), Contains(R"(pairs.csv, row 2: "rejected" is missing or empty)"));
}

}  // namespace
}  // namespace troupe::train::dpo
