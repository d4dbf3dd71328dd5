#include <troupe/actors/cluster_state.hpp>

#include "files/hugging_face.hpp"
#include "train/post_training/test_rewards.hpp"
#include "train/post_training/tuning_project.hpp"
#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

#include <numeric>

namespace troupe::train::grpo {
namespace {

using Catch::Contains;

struct GrpoProject : TuningProject {
  GrpoProject() {
    folder.write("prompts.csv", "prompt\none\ntwo\n" + std::string(80, 'x') + "\nthree\n");
    folder.write("grpo.toml", R"(
      model = {from = "model"}
      data = {train = "prompts.csv", validation = "prompts.csv"}
      optimizer = {learning_rate = 0.02, epsilon = 1e-3}
      run = {steps = 3, batch = 2, output = "out"}
      grpo = {reward = "ascii", generations = 6, max_completion_tokens = 6, temperature = 0.8})");
  }

  void train(const std::vector<std::string>& overrides, bool resume = false) {
    run(runtime, read_config(folder / "grpo.toml", overrides), watched(resume),
        {{"ascii", registered_reward<testing::count_ascii>()}});
  }

  [[nodiscard]] double largest(const std::string& metric) const { return std::ranges::max(column(metric)); }
};

TEST_CASE_METHOD(GrpoProject,
                 "GRPO raises the reward, and its engines draw from the weights that are trained") {
  train({GENERATE("run.zero_stage=1", "lora.rank=8"), "run.steps=30", "run.batch=3", "grpo.generations=16"});
  const std::vector<double> rewards = column("reward");
  const double first = std::reduce(rewards.begin(), rewards.begin() + 5) / 5;
  CHECK(std::reduce(rewards.end() - 5, rewards.end()) / 5 > first + 1);
  CHECK(steps.back().at("validation_reward") > steps.back().at("validation_reward_before"));
  CHECK(largest("sampling_gap") < 1e-5);
  CHECK(largest("staleness") == 0);
  CHECK_THAT(notices, Contains("data.train: 1 of 4 prompts leave no room"));
  CHECK(testing::eventually([&] { return list_actors(runtime).empty(); }));
}

TEST_CASE_METHOD(GrpoProject, "workers, engines, ZeRO 3 and tensor parallelism change only GRPO's rounding") {
  train({"grpo.beta=0.1", "grpo.iterations=2", "grpo.top_k=4"});
  const std::vector<double> rewards = column("reward");
  const std::vector<double> norms = column("grad_norm");
  CHECK(steps.back().at("kl") > 0);
  for (const char* layout : {"run.zero_stage=3", "run.tensor_parallel=2"}) {
    CAPTURE(layout);
    train({"grpo.beta=0.1", "grpo.iterations=2", "grpo.top_k=4", "run.workers=2", "grpo.engines=2", layout});
    CHECK(column("reward") == rewards);
    CHECK_THAT(column("grad_norm"), Catch::Approx(norms).epsilon(1e-3));
  }
}

TEST_CASE_METHOD(GrpoProject, "a GRPO run resumes bit for bit", "[CHECKPOINT-1]") {
  const std::vector<std::string> settings{"grpo.iterations=2", "grpo.log_completions=true"};
  train(settings);
  const std::string unbroken = saved("model/model.safetensors") + saved("completions/step-3.jsonl");
  stop_after = 1;
  CHECK_THROWS_AS(train(settings), Cancelled);
  train(settings, true);
  CHECK(steps.size() == 2);
  CHECK((saved("model/model.safetensors") + saved("completions/step-3.jsonl") == unbroken));
}

TEST_CASE_METHOD(GrpoProject, "a damaged note stops a resumed run, and the error names the checkpoint") {
  stop_after = 1;
  CHECK_THROWS_AS(train({}), Cancelled);
  std::string manifest = saved("checkpoints/step-1/manifest.json");
  const std::string updates = R"("updates": "1")";
  manifest.replace(manifest.find(updates), updates.size(), R"("other": "1")");
  // Each fault goes at the end of the notes, where it overrides a note of the same name.
  const std::size_t end = manifest.find('}', manifest.find(R"("other")"));
  const std::map<std::string, std::string> faults{
      {R"("updates": "")", R"("updates" in its manifest.json is "", which is not a count)"},
      {R"("updates": "-1")", R"(is "-1")"},
      {R"("updates": "1x")", R"(is "1x")"},
      {R"("updates": "99999999999999999999")", "not a count"},
      {R"("other": "1")", R"("updates" in its manifest.json is missing)"},
      {updates + R"(, "validation_reward_before": "high")", R"(is "high", which is not a number)"},
      {updates + R"(, "best_step": "1.5")", R"("best_step")"},
      {updates + R"(, "best_value": "low")", R"("best_value")"}};
  for (const auto& [notes, fault] : faults) {
    folder.write("out/checkpoints/step-1/manifest.json", std::string{manifest}.insert(end, ", " + notes));
    CAPTURE(notes);
    CHECK_THROWS_WITH(train({}, true), Contains("out/checkpoints/step-1 is damaged") && Contains(fault));
  }
}

TEST_CASE_METHOD(GrpoProject, "generation that overlaps training is one step stale, and no more",
                 "[GRPO-1]") {
  train({"grpo.max_staleness=1", "run.steps=5", "run.validate_every=2"});
  CHECK(column("staleness") == std::vector<double>{0, 1, 1, 1, 1});
  CHECK(steps.at(0).at("sampling_gap") < 1e-5);
  CHECK(steps.at(1).at("sampling_gap") > 1e-3);
}

TEST_CASE_METHOD(GrpoProject, "a reward model's score is added to the other rewards") {
  save_model(folder / "judge", ModelFiles::read(folder / "model").with_score_head(), testing::tiny_weights());
  train({"grpo.reward_model=" + (folder / "judge").string(), "run.steps=1"});
  CHECK(steps[0].at("reward_model") != 0);
  CHECK(steps[0].at("reward") == Approx(steps[0].at("reward_model") + steps[0].at("reward_ascii")));
  CHECK_THROWS_WITH(train({"grpo.reward_model=" + (folder / "model").string()}),
                    Contains("is no reward model"));
}

TEST_CASE_METHOD(GrpoProject,
                 "a built-in reward gets the answer as the file spells it, from a renamed column") {
  folder.write("prompts.csv", "Prompt,Solution\none,1.50\n");
  train({R"(grpo.reward=["ascii", "exact_match"])", R"(data.columns={answer = "solution"})",
         R"(grpo.reward_command=["awk", "{ print /\"answer\":\"1.50\"/ }"])", "run.steps=1", "run.batch=1"});
  CHECK(steps.at(0).at("reward_command") == 1);
}

TEST_CASE_METHOD(GrpoProject, "a run whose rewards tell no completions apart says so") {
  train({"grpo.top_k=1"});
  CHECK_THAT(notices, Contains("For 3 steps, all the completions of each prompt have had the same reward"));
}

TEST_CASE_METHOD(GrpoProject, "a bad setting or row of GRPO is named before any work") {
  const std::map<std::string, std::string> faults{
      {"grpo.generation=4", "did you mean grpo.generations?"},
      {"grpo.generations=1", "grpo.generations is 1"},
      {"grpo.max_staleness=2", "grpo.max_staleness is 2"},
      {"grpo.max_completion_tokens=96", "4 of 4 prompts leave no room"},
      {"grpo.reward=exact_match", R"("ascii" is given, but grpo.reward does not name it)"},
      {R"(grpo.reward=["ascii", "exact_match"])",
       R"(row 1: the reward "exact_match" needs a column "answer")"}};
  for (const auto& [assignment, message] : faults) CHECK_THROWS_WITH(train({assignment}), Contains(message));
  CHECK(!exists(folder / "out"));
}

}  // namespace
}  // namespace troupe::train::grpo
