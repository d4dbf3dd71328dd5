#include <troupe/datasets/files.hpp>
#include <troupe/train/rlhf.hpp>
#include <troupe/train/train.hpp>

#include "rlhf/phase_runner.hpp"
#include "rlhf/preferences.hpp"
#include "rlhf/rlhf_config.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>

#include <set>

namespace troupe::train::rlhf {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;

std::string content_of(const std::filesystem::path& path) {
  return datasets::InputFile{path}.read_some(0, SIZE_MAX);
}

/// Rows in which "aaa" is always better than "bbb", and a config for them.
struct Project {
  Project() {
    for (int row = 0; row < 20; ++row) rows += std::to_string(row) + ",aaa,bbb\n";
    folder.write("rows.csv", rows);
    folder.write("rlhf.toml", R"(
      model = {layers = 1, heads = 2, width = 16, context = 32, vocabulary = 256}
      data = {train = "rows.csv", validation = "rows.csv"}
      optimizer = {learning_rate = 0.01}
      run = {steps = 4, batch = 3, workers = 2, output = "out"}
      ppo = {max_answer_tokens = 5, passes = 2})");
  }

  [[nodiscard]] Config config(const std::vector<std::string>& overrides = {}) const {
    return rlhf::read_config(folder / "rlhf.toml", overrides);
  }

  testing::ScratchFolder folder;
  std::string rows = "prompt,chosen,rejected\n";
};

struct RunningProject : Project {
  Runtime runtime = testing::start_cluster({.nodes = 2});
};

TEST_CASE("each step's time is its own, and then comes the total", "[rlhf]") {
  testing::ScratchFolder folder;
  std::chrono::steady_clock::time_point now{1000h};
  const auto taking = [&](Phase phase, std::chrono::seconds time) {
    return PhaseJob{phase, folder / "log.txt", [&now, time](const Notify& /*notify*/) { now += time; }};
  };
  std::string shown;
  run_phases(
      {taking(Phase::Sft, 2s), taking(Phase::Reward, 3s), taking(Phase::Ppo, 5s)}, [&] { return now; },
      [&](const std::string& sentence) { shown += sentence + "\n"; });
  CHECK_THAT(shown, Catch::EndsWith("Step 1 (supervised fine-tuning)  0:00:02\n"
                                    "Step 2 (reward model)            0:00:03\n"
                                    "Step 3 (PPO)                     0:00:05\n"
                                    "Total                            0:00:10\n"));
  CHECK_THAT(content_of(folder / "log.txt"), Contains("Z Step 2 (reward model) took 0:00:03\n"));
  CHECK(clock_text(59min + 59s + 600ms) == "1:00:00");
  CHECK(clock_text(100h + 2min + 3s) == "100:02:03");
}

TEST_CASE("rows are divided 2:4:4, and each goes to one step", "[rlhf]") {
  const auto sizes = [](std::size_t count, const std::array<double, 3>& shares) {
    Preferences rows(count);
    for (std::size_t row = 0; row < count; ++row) rows[row].chosen.content = std::to_string(row);
    std::set<std::string> seen;
    std::vector<std::size_t> result;
    for (const Preferences& part : divide_preferences(rows, shares, true)) {
      result.push_back(part.size());
      for (const Preference& row : part) seen.insert(row.chosen.content);
    }
    CHECK(seen.size() == count);
    return result;
  };
  using Sizes = std::vector<std::size_t>;
  CHECK(sizes(100, Config{}.split) == Sizes{20, 40, 40});
  CHECK(sizes(3, Config{}.split) == Sizes{1, 1, 1});
  CHECK(sizes(7, {0, 0.1, 0}) == Sizes{0, 7, 0});
}

TEST_CASE_METHOD(Project, "a step's section replaces the shared keys, and a bad setting is named", "[rlhf]") {
  const Config read = config({"reward.epochs=2", "reward.learning_rate=0.5", "ppo.workers=3"});
  CHECK(read.of(Phase::Sft).run.steps == 4);
  CHECK(read.of(Phase::Reward).run.steps == 0);
  CHECK(read.of(Phase::Reward).run.epochs == 2);
  CHECK(read.of(Phase::Reward).optimizer.learning_rate == 0.5);
  CHECK(read.of(Phase::Ppo).optimizer.learning_rate == 0.01);
  CHECK(read.of(Phase::Ppo).run.workers == 3);
  CHECK(log_of(read, Phase::Reward) == folder / "out/2-reward/log.txt");

  const std::map<std::string, std::string> faults{
      {"ppo.kl_wieght=1", "did you mean ppo.kl_weight?"},
      {"sft.gamma=1", "did you mean ppo.gamma?"},
      {"reward.output=x", "unknown key reward.output"},
      {"ppo.lambda=1.5", "ppo.lambda is 1.5; it must be from 0 to 1"},
      {"ppo.policy_clip=nan", "ppo.policy_clip is nan"},
      {"reward.batch=0", "in the settings for [reward], run.batch is 0"},
      {"data.split=[1, 2]", "it must be three numbers"},
      {"data.split=[1, -2, 3]", "one of data.split is -2"},
      {"data.split=[0, 0, 0]", "all zeros"},
      {"data.text_column=body", "is for troupe train alone"}};
  for (const auto& [assignment, message] : faults) CHECK_THROWS_WITH(config({assignment}), Contains(message));
}

TEST_CASE_METHOD(RunningProject, "what is missing or bad is named before any step begins", "[rlhf]") {
  CHECK_THROWS_WITH(run(runtime, config(), {.phases = {Phase::Reward}}), Contains("which step 1 makes"));
  CHECK_THROWS_WITH(run(runtime, config(), {.phases = {Phase::Sft, Phase::Ppo}}),
                    Contains("which step 2 makes"));
  CHECK_THROWS_WITH(run(runtime, config({"data.split=[1, 1, 0]"})),
                    Contains("gives step 3 none of the 20 rows"));
  CHECK_THROWS_WITH(run(runtime, config({"ppo.max_answer_tokens=20"})),
                    Contains("data.train: 8 of 8 prompts leave no room, in a data.sequence_length of 32"));
  const std::string wordy = folder.write("wordy.csv", "prompt,chosen,rejected\nquite a long one,aaa,bbb\n");
  CHECK_THROWS_WITH(run(runtime, config({"data.validation=" + wordy})),
                    Contains("data.validation: 1 of 1 prompts leave no room"));
  folder.write("rows.csv", rows + "why,aaa,\n");
  CHECK_THROWS_WITH(run(runtime, config()), Contains(R"(rows.csv, row 21: "rejected" is missing or empty)"));
  folder.write("rows.csv", "prompt,good,bad\na,b,c\n");
  CHECK_THROWS_WITH(run(runtime, config()), Contains("the columns are: prompt, good, bad"));
  CHECK(!exists(folder / "out"));
}

TEST_CASE_METHOD(RunningProject,
                 "renamed columns, packing, offload and tensor parallelism change only rounding",
                 "[rlhf][RLHF-1]") {
  const auto losses_with = [&](const std::vector<std::string>& overrides) {
    std::vector<double> losses;
    run(runtime, config(overrides),
        {.on_step = [&](Phase /*phase*/, const Metrics& metrics) { losses.push_back(metrics.at("loss")); }});
    remove_all(folder / "out");
    return losses;
  };
  const std::vector<double> plain = losses_with({});
  folder.write("rows.csv", "question" + rows.substr(rows.find(',')));
  CHECK_THAT(losses_with({R"(data.columns={prompt = "question"})", "data.packing=true", "run.micro_batch=1",
                          "run.offload=true", "run.tensor_parallel=2"}),
             Catch::Approx(plain).margin(5e-3));
}

TEST_CASE_METHOD(RunningProject, "steps 2 and 3 can start from a tuned model, and from rows with no prompt",
                 "[rlhf]") {
  const std::string whole = content_of(run(runtime, config()) / "model.safetensors");
  rename(folder / "out/1-sft/model", folder / "tuned");
  remove_all(folder / "out");
  std::string lists;
  for (int row = 0; row < 20; ++row) {
    const std::string asked = R"([{"role": "user", "content": ")" + std::to_string(row) +
                              R"("}, {"role": "assistant", "content": )";
    lists.append(R"({"chosen": )").append(asked).append(R"("aaa"}], "rejected": )");
    lists.append(asked).append("\"bbb\"}]}\n");
  }
  folder.write("lists.jsonl", lists);
  folder.write("rlhf.toml", R"(
    model = {from = "tuned"}
    data = {train = "lists.jsonl"}
    optimizer = {learning_rate = 0.01}
    run = {steps = 4, batch = 3, workers = 2, output = "out"}
    ppo = {max_answer_tokens = 5, passes = 2})");
  const std::filesystem::path model = run(runtime, config(), {.phases = {Phase::Reward, Phase::Ppo}});
  CHECK((content_of(model / "model.safetensors") == whole));
  CHECK(!exists(folder / "out/1-sft"));
}

TEST_CASE_METHOD(RunningProject, "a step that keeps one checkpoint has a spare while the newest is untried",
                 "[rlhf]") {
  const auto steps_saved = [&](const std::string& model) {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator{folder / "out" / model / "checkpoints"})
      names.insert(entry.path().filename());
    return names;
  };
  std::vector<std::string> settings{"run.keep_checkpoints=1", "run.checkpoint_every=1", "run.steps=2"};
  run(runtime, config(settings));
  for (const char* model : {"1-sft", "2-reward", "3-ppo", "3-ppo/critic"})
    CHECK(steps_saved(model) == std::set<std::string>{"step-2"});

  settings.insert(settings.end(), {"reward.steps=9", "reward.learning_rate=1e30"});
  CHECK_THROWS_WITH(run(runtime, config(settings), {.phases = {Phase::Reward}, .resume = true}),
                    Contains("diverged at step 4"));
  CHECK(steps_saved("2-reward") == std::set<std::string>{"step-2", "step-3"});
}

TEST_CASE_METHOD(RunningProject, "PPO names the checkpoint whose count of updates is damaged", "[rlhf]") {
  run(runtime, config({"run.steps=1"}));
  const std::string manifest = "out/3-ppo/checkpoints/step-1/manifest.json";
  const std::string note = R"("updates": "2")";
  std::string text = content_of(folder / manifest);
  folder.write(manifest, text.replace(text.find(note), note.size(), R"("updates": "two")"));
  CHECK_THROWS_WITH(run(runtime, config({"run.steps=2"}), {.phases = {Phase::Ppo}, .resume = true}),
                    Contains("3-ppo/checkpoints/step-1 is damaged") && Contains("\"two\""));
}

TEST_CASE_METHOD(RunningProject,
                 "a run that is stopped within each step ends as an unbroken one, bit for bit", "[rlhf]") {
  const std::string stage = "run.zero_stage=3";
  std::map<Phase, std::vector<Metrics>> steps;
  const std::filesystem::path unbroken =
      run(runtime, config({stage, "run.output=" + (folder / "whole").string()}),
          {.on_step = [&](Phase phase, const Metrics& metrics) { steps[phase].push_back(metrics); }});
  CHECK(steps[Phase::Reward].at(0).at("loss") == Approx(0.693147));
  CHECK(steps[Phase::Reward].at(3).at("validation_accuracy") == 1);
  CHECK(steps[Phase::Ppo].at(0).at("kl") == 0);
  CHECK(steps[Phase::Ppo].at(3).at("validation_kl") != 0);

  for (const Phase broken : {Phase::Sft, Phase::Reward, Phase::Ppo}) {
    bool stop = false;
    const Options options{
        .resume = true,
        .on_step = [&](Phase phase,
                       const Metrics& metrics) { stop = phase == broken && metrics.at("step") == 2; },
        .stop_requested = [&] { return stop; }};
    CHECK_THROWS_WITH(run(runtime, config({stage}), options), Contains("Stopped after step 2"));
    CHECK(verify_checkpoint(folder_of(config(), broken) / "checkpoints/step-2").shards == 2);
  }
  // As if it had been killed between the critic's save and the policy's.
  copy(folder / "whole/3-ppo/critic/checkpoints/step-4", folder / "out/3-ppo/critic/checkpoints/step-4");
  std::size_t taken = 0;
  const std::filesystem::path resumed =
      run(runtime, config({stage}),
          {.resume = true, .on_step = [&](Phase /*phase*/, const Metrics& /*metrics*/) { ++taken; }});
  CHECK(taken == 2);
  CHECK((content_of(resumed / "model.safetensors") == content_of(unbroken / "model.safetensors")));
  CHECK(content_of(folder / "out/3-ppo/samples.jsonl") == content_of(folder / "whole/3-ppo/samples.jsonl"));
  CHECK(std::ranges::count(content_of(folder / "out/3-ppo/metrics.jsonl"), '\n') == 4);

  CHECK_THROWS_WITH(run(runtime, config(), {.phases = {Phase::Ppo}}), Contains("already holds a run"));
  CHECK_THROWS_WITH(
      run(runtime, config({"reward.steps=5"}), {.phases = {Phase::Reward, Phase::Ppo}, .resume = true}),
      Contains("cannot resume: step 2's model changed"));
  CHECK_THROWS_WITH(run(runtime, config({"data.split=[5, 3, 2]"}), {.resume = true}),
                    Contains("the rows are no longer those of"));
}

}  // namespace
}  // namespace troupe::train::rlhf

void troupe::testing::register_code(Registry& code) { train::add_to(code); }
