// `troupe train` and `troupe generate` on a made-up machine, through real workers and their GPU grants.

#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "gpu/made_up_machine.hpp"

namespace troupe::cli {
namespace {

using Catch::Contains;

struct TrainingMachine : testing::MadeUpMachine {
  TrainingMachine() {
    std::string text;
    for (int i = 0; i < 100; ++i) text += fmt::format("{} squared is {}.\n", i, i * i);
    folder.write("input.txt", text);
    folder.write("config.toml", R"(
      model = {architecture = "gpt2", layers = 1, heads = 2, width = 16, context = 8, vocabulary = 256}
      data = {train = "input.txt", sequence_length = 8}
      run = {steps = 3, batch = 5, workers = 2, output = "run"})");
  }

  [[nodiscard]] testing::Outcome train(std::string_view variables, std::string_view device,
                                       std::string_view more = "") const {
    return troupe(variables, fmt::format("train config.toml --set run.device={0} --set run.output={0} {1}",
                                         device, more));
  }
};

TEST_CASE("cuda with no usable GPU fails before the run starts, and auto says that it chose the CPU") {
  const auto [variables, reason] = GENERATE(table<const char*, const char*>({
      {"", "Driver Not Loaded"},
      {"STAND_IN_GPUS=hh CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES is empty"},
      {"STAND_IN_GPUS=h", "run.workers is 2 and each needs a GPU of its own, but the cluster has 1"},
      {"STAND_IN_GPUS=hh TROUPE_CUDA_MODULE=/missing.so", "CUDA module did not load"},
  }));
  const TrainingMachine machine;
  const testing::Outcome refused = machine.train(variables, "cuda");
  CHECK(refused.status == 1);
  CHECK_THAT(refused.errors, Contains(reason));
  CHECK_FALSE(std::filesystem::exists(machine.folder / "cuda"));

  const testing::Outcome chosen = machine.train(variables, "auto");
  CHECK(chosen.status == 0);
  CHECK_THAT(chosen.errors, Contains("\"auto\" chose the CPU") && Contains(reason));
}

#ifdef HAVE_EMULATED_CUDA
std::vector<double> losses_of(const TrainingMachine& machine, const std::string& run) {
  std::vector<double> losses;
  std::istringstream lines{machine.read(run + "/metrics.jsonl")};
  for (std::string line; std::getline(lines, line);) losses.push_back(nlohmann::json::parse(line).at("loss"));
  return losses;
}

TEST_CASE("one config gives the same losses and the same text on GPUs as on the CPU") {
  const TrainingMachine machine;
  REQUIRE(machine.train("", "cpu").status == 0);
  const std::vector<double> expected = losses_of(machine, "cpu");
  REQUIRE(expected.size() == 3);

  const testing::Outcome three = machine.train("STAND_IN_GPUS=hhh", "cuda", "--set run.workers=3");
  CAPTURE(three.errors);
  CHECK(three.status == 0);
  CHECK_THAT(losses_of(machine, "cuda"), Catch::Approx(expected).epsilon(1e-5));

  const testing::Outcome one = machine.train("STAND_IN_GPUS=hh", "auto", "--set run.workers=1");
  CHECK_THAT(one.errors, Contains("\"auto\" chose CUDA"));
  CHECK_THAT(losses_of(machine, "auto"), Catch::Approx(expected).epsilon(1e-5));

  const std::string generate =
      "generate cuda/model --tokens 49,32 --max-tokens 9 --temperature 1 --json --device ";
  const testing::Outcome on_gpu = machine.troupe("STAND_IN_GPUS=h", generate + "cuda");
  REQUIRE(on_gpu.status == 0);
  CHECK(on_gpu.output == machine.troupe("", generate + "cpu").output);
  CHECK_THAT(machine.troupe("", generate + "cuda").errors, Contains("no GPU can be used"));
}

TEST_CASE("a tensor split chooses the GPUs and shares the batch among them") {
  const TrainingMachine machine;
  REQUIRE(machine.train("", "cpu").status == 0);
  CHECK_THAT(machine.train("STAND_IN_GPUS=hh", "cuda", "--set run.tensor_split=1,0,1").errors,
             Contains("entry 3 of run.tensor_split"));
  const testing::Outcome split = machine.train("STAND_IN_GPUS=hhh", "cuda", "--set run.tensor_split=3,0,1");
  CHECK_THAT(split.errors, Contains("take 4, 1 sequences"));
  CHECK_THAT(losses_of(machine, "cuda"), Catch::Approx(losses_of(machine, "cpu")).epsilon(1e-5));
  CHECK_THAT(machine.train("STAND_IN_GPUS=bh", "auto", "--set run.tensor_split=0,0").errors,
             Contains("take 5 sequences"));
}

TEST_CASE("RLHF's four groups share the GPUs, and give the CPU's losses", "[rlhf]") {
  TrainingMachine machine;
  machine.folder.write("pairs.csv", "prompt,chosen,rejected\n1,a,b\n2,a,c\n3,a,d\n4,a,e\n5,a,f\n");
  machine.folder.write("rlhf.toml", R"(
    model = {layers = 1, heads = 2, width = 8, context = 24, vocabulary = 256}
    data = {train = "pairs.csv"}
    optimizer = {learning_rate = 0.01}
    run = {steps = 2, batch = 2, workers = 2}
    ppo = {max_answer_tokens = 2})");
  for (const char* device : {"cpu", "cuda"}) {
    const testing::Outcome run = machine.troupe(
        "STAND_IN_GPUS=hh", fmt::format("rlhf rlhf.toml --set run.device={0} --set run.output={0}", device));
    CAPTURE(run.errors);
    REQUIRE(run.status == 0);
  }
  for (const std::string step : {"/2-reward", "/3-ppo"}) {
    CHECK_THAT(losses_of(machine, "cuda" + step),
               Catch::Approx(losses_of(machine, "cpu" + step)).margin(1e-4));
  }
}

TEST_CASE("a run that no GPU can hold is refused beforehand, with what would help") {
  const testing::Outcome outcome =
      TrainingMachine{}.train("STAND_IN_GPUS=hh", "cuda", "--set run.batch=16000000");
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.errors, Contains("80.0 GiB is available; run.micro_batch = 1 would need"));
}

TEST_CASE("a driver of an older major version stops a run, naming both versions") {
  const testing::Outcome outcome =
      TrainingMachine{}.train("STAND_IN_GPUS=hh STAND_IN_DRIVER_CUDA=11080", "cuda");
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.errors, Contains("supports CUDA 11.8; Troupe was built with CUDA 1"));
}
#endif

}  // namespace
}  // namespace troupe::cli
