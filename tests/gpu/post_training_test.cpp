// `troupe dpo` and `troupe grpo` on the GPUs of a made-up machine.

#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "gpu/made_up_machine.hpp"

#ifdef HAVE_EMULATED_CUDA
namespace troupe::cli {
namespace {

struct TuningMachine : testing::MadeUpMachine {
  TuningMachine() {
    folder.write("input.txt", "A model needs a little text to be made from, however little it learns.");
    folder.write("base.toml", R"(
      model = {architecture = "llama", layers = 1, heads = 2, kv_heads = 1, width = 16, context = 16, vocabulary = 256}
      data = {train = "input.txt"}
      run = {steps = 1, batch = 2, output = "base"})");
    REQUIRE(troupe("", "train base.toml").status == 0);
    folder.write("rows.csv", "prompt,chosen,rejected\none,a,b\ntwo,a,cd\n");
    const std::string shared = R"(
      model = {from = "base/model"}
      data = {train = "rows.csv"}
      optimizer = {learning_rate = 0.01, epsilon = 1e-3}
      run = {steps = 2, batch = 2, workers = 2}
    )";
    folder.write("dpo.toml", shared);
    folder.write("grpo.toml", shared + R"(
      [grpo]
      reward_command = ["awk", "{ print NR % 3 }"]
      generations = 2
      max_completion_tokens = 3
      top_k = 4)");
  }

  /// The metrics of the second step, which depend on the first's update.
  [[nodiscard]] nlohmann::json last_step(std::string_view gpus, std::string_view command,
                                         std::string_view options) const {
    std::filesystem::remove_all(folder / "out");
    const testing::Outcome outcome =
        troupe(gpus.empty() ? "" : fmt::format("STAND_IN_GPUS={}", gpus),
               fmt::format("{0} {0}.toml --set run.output=out --set run.device={1} {2}", command,
                           gpus.empty() ? "cpu" : "cuda", options));
    CAPTURE(outcome.errors);
    REQUIRE(outcome.status == 0);
    const std::string lines = read("out/metrics.jsonl");
    return nlohmann::json::parse(lines.substr(lines.find('\n')));
  }
};

TEST_CASE_METHOD(TuningMachine, "DPO on GPUs gives the CPU's loss") {
  CHECK(last_step("hh", "dpo", "").at("loss").get<double>() ==
        Approx(last_step("", "dpo", "").at("loss").get<double>()).epsilon(1e-4));
}

TEST_CASE_METHOD(TuningMachine,
                 "GRPO's engines get each step's weights, on the trainer's GPUs or on their own") {
  const double expected = last_step("", "grpo", "").at("grad_norm");
  for (const auto& [gpus, options] : {std::pair{"hh", "--set run.zero_stage=3"},
                                      {"hhh", "--set grpo.engine_gpus=own --set grpo.engines=1"}}) {
    CAPTURE(options);
    const nlohmann::json step = last_step(gpus, "grpo", options);
    CHECK(step.at("grad_norm").get<double>() == Approx(expected).epsilon(1e-3));
    CHECK(step.at("sampling_gap").get<double>() < 1e-4);
  }
  CHECK_THAT(
      troupe("STAND_IN_GPUS=hh", "grpo grpo.toml --set run.device=cuda --set grpo.engine_gpus=own").errors,
      Catch::Contains("run.workers plus grpo.engines is 4"));
}

}  // namespace
}  // namespace troupe::cli
#endif
