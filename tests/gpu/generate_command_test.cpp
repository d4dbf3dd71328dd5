// `troupe generate` spread over the GPUs of a made-up machine.

#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "gpu/made_up_machine.hpp"

#ifdef HAVE_EMULATED_CUDA
namespace troupe::cli {
namespace {

struct GeneratingMachine : testing::MadeUpMachine {
  GeneratingMachine() {
    folder.write("input.txt", "A model needs a little text to be made from, however little it learns.");
    folder.write("config.toml", R"(
      model = {architecture = "llama", layers = 3, heads = 2, kv_heads = 1, width = 16, context = 8, vocabulary = 256}
      data = {train = "input.txt"}
      run = {steps = 1, batch = 2, output = "run"})");
    REQUIRE(troupe("", "train config.toml").status == 0);
  }

  [[nodiscard]] testing::Outcome generate(std::string_view variables, std::string_view options) const {
    return troupe(variables,
                  fmt::format("generate run/model --tokens 49,32 --max-tokens 3 --json {}", options));
  }
};

TEST_CASE("GPUs that share a model give the CPU's tokens") {
  const GeneratingMachine machine;
  const auto expected = nlohmann::json::parse(machine.generate("", "").output).at("tokens");
  for (const auto& [options, used] : std::vector<std::pair<std::string, std::vector<bool>>>{
           {"", {true, true, false}},
           {"--tensor-split 0,0", {true, true}},
           {"--tensor-split 0,1", {false, true}},
           {"--tensor-split 3/0/1 --split-mode row", {true, false, true}}}) {
    const testing::Outcome outcome = machine.generate("STAND_IN_GPUS=hhb", "--device cuda " + options);
    CAPTURE(options, outcome.errors);
    REQUIRE(outcome.status == 0);
    const auto result = nlohmann::json::parse(outcome.output);
    CHECK(result.at("tokens") == expected);
    std::vector<bool> holds;
    for (const auto& bytes : result.at("weight_bytes")) holds.push_back(bytes > 0);
    CHECK(holds == used);
  }
  const testing::Outcome refused = machine.generate("STAND_IN_GPUS=hh", "--device cuda --tensor-split 1,1,0");
  CHECK(refused.status == 2);
  CHECK_THAT(refused.errors, Catch::Contains("entry 3 of the tensor split (0) has no GPU: there are only 2"));
}

TEST_CASE("replicas on GPUs give a file the CPU's completions, with chunks, shared pages and pre-emption",
          "[INFER-1]") {
  GeneratingMachine machine;
  REQUIRE(machine.troupe("", "train config.toml --set model.context=64 --set run.output=long").status == 0);
  machine.folder.write(
      "rows.csv", "prompt\nThe same long beginning: a\nThe same long beginning: bc\nShort\nz\nAnd another\n");
  const std::string command = "generate long/model --input rows.csv --max-tokens 14 --top-k 3 ";
  REQUIRE(machine.troupe("", command + "--output cpu.jsonl").status == 0);
  const testing::Outcome outcome = machine.troupe(
      "STAND_IN_GPUS=hh", command +
                              "--output cuda.jsonl --device cuda --replicas 2 --max-requests 3 "
                              "--pass-tokens 20 --cache-tokens 64");
  CAPTURE(outcome.errors);
  REQUIRE(outcome.status == 0);
  CHECK(machine.read("cuda.jsonl") == machine.read("cpu.jsonl"));
  CHECK_THAT(
      machine.troupe("STAND_IN_GPUS=h", command + "--output more.jsonl --device cuda --replicas 2").errors,
      Catch::Contains("the number of replicas is 2"));
}

}  // namespace
}  // namespace troupe::cli
#endif
