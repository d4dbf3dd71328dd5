#include "cli/troupe_process.hpp"
#include "progress_bar.hpp"

#include <catch2/catch.hpp>

#include <thread>

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;
using testing::TroupeProcess;

struct Outcome {
  int status;
  std::string output;
  std::string errors;
};

/// A folder with a text that a tiny model can learn by heart, and a config for that.
struct Workspace {
  Workspace() {
    std::string text;
    while (text.size() < 500) text += "abcdé ";
    folder.write("text.txt", text);
    folder.write("run.toml", R"(
      model = { layers = 1, heads = 2, width = 16, context = 8, vocabulary = 256 }
      data = { train = "text.txt", validation = "text.txt" }
      optimizer = { learning_rate = 0.02 }
      run = { steps = 60, batch = 4, workers = 2, output = "out" })");
  }

  Outcome troupe(std::vector<std::string> arguments) const {
    TroupeProcess process{folder, std::move(arguments)};
    return {process.wait(), process.output(), process.errors()};
  }

  testing::ScratchFolder folder;
};

template <class Condition>
bool comes_true(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 120s;
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(10ms);
  return condition();
}

TEST_CASE_METHOD(Workspace, "the command trains a model that then continues its text") {
  const Outcome trained = troupe({"train", "--set", "run.seed=3", "run.toml"});
  INFO(trained.errors);
  REQUIRE(trained.status == 0);
  CHECK_THAT(trained.output, Catch::EndsWith("/out/model\n"));
  CHECK_THAT(trained.errors,
             Contains("2 workers on 2 nodes") && Contains("60/60") && Contains("Validation loss 0."));
  CHECK(
      troupe({"generate", "out/model", "--prompt", "ab", "--max-tokens", "8", "--temperature", "0"}).output ==
      "abcdé abc\n");

  for (const char* folder_of_many : {"out", "out/checkpoints"}) {
    CHECK_THAT(troupe({"checkpoint", "export", folder_of_many, "exported"}).errors,
               Contains("did you mean out/checkpoints/step-60?"));
  }
  CHECK(troupe({"checkpoint", "reshard", "out/checkpoints/step-60", "five", "--shards", "5"}).status == 0);
  CHECK(troupe({"checkpoint", "verify", "five"}).output ==
        "five is good: step 60, 7536 parameters, 5 shards\n");
  CHECK(troupe({"checkpoint", "export", "five", "exported"}).status == 0);
  CHECK(troupe({"generate", "exported", "--tokens", "97,98", "--max-tokens", "2", "--temperature", "0",
                "--json"})
            .output == R"({"text":"cd","tokens":[99,100],"weight_bytes":[30144]})"
                       "\n");
}

TEST_CASE_METHOD(Workspace, "a message that recommends a flag of the readers says which command has it") {
  folder.write("ragged.csv", "text,id\nabcdefghij,1\nklmnopqrst,2\nuvw,xyz,3\n");
  const Outcome refused = troupe({"train", "run.toml", "--set", "data.train=ragged.csv"});
  CHECK(refused.status == 1);
  CHECK_THAT(refused.errors, Contains("This command has no --delimiter or --skip-bad-rows or --skip-lines") &&
                                 Contains("troupe data convert"));

  folder.write("latin.csv", "text,id\nabcdefghij caf\xE9,1\nklmnopqrst,2\n");
  const Outcome warned =
      troupe({"train", "run.toml", "--set", "data.train=latin.csv", "--set", "run.steps=1"});
  CHECK(warned.status == 0);
  CHECK_THAT(warned.errors, Contains("This command has no --encoding"));
}

TEST_CASE_METHOD(Workspace, "a wrong call exits 2, a failure 1, and each says why on standard error") {
  folder.write("empty.txt", "");
  const auto [arguments, status, message] = GENERATE(table<std::vector<std::string>, int, std::string>({
      {{"trian"}, 2, "there is no command \"trian\""},
      {{"train"}, 2, "CONFIG is required"},
      {{"train", "run.toml", "--set", "run.step=1"}, 2, "did you mean run.steps?"},
      {{"train", "run.toml", "--set", "model.heads=3"}, 2, "model.width is 16"},
      {{"train", "run.toml", "--set", "data.train=empty.txt"}, 1, "empty.txt is empty"},
      {{"train", "run.toml", "--set", "run.tensor_split=3,,1"}, 2, "entry 2 of run.tensor_split"},
      {{"train", "run.toml", "--set", "run.tensor_split=[1, -1]"}, 2, "entry 2 of run.tensor_split"},
      {{"train", "run.toml", "--set", "run.tensor_split=1/1/1"}, 2, "run.tensor_split asks for 3"},
      {{"generate", "out", "--tokens", "1,,2"}, 2, "--tokens has \"\""},
      {{"generate", "out", "--tokens", "1", "--tensor-split", "-3,1"},
       2,
       "entry 1 of --tensor-split is \"-3\""},
      {{"checkpoint", "verify", "."}, 1, "not a complete checkpoint"},
  }));
  const Outcome outcome = troupe(arguments);
  CHECK(outcome.status == status);
  CHECK_THAT(outcome.errors, Contains(message));
  CHECK(outcome.output.empty());
}

TEST_CASE_METHOD(Workspace,
                 "Ctrl-C and SIGTERM save first, and no signal leaves a process or a temporary file") {
  const auto [signal, to_all] =
      GENERATE(table<int, bool>({{SIGINT, false}, {SIGTERM, false}, {SIGTERM, true}, {SIGKILL, false}}));
  CAPTURE(signal, to_all);
  TroupeProcess process{folder, {"train", "run.toml", "--set", "run.steps=100000000"}};
  REQUIRE(comes_true([&] { return exists(folder / "out/metrics.jsonl"); }));
  std::vector<pid_t> family = process.family();
  CHECK(family.size() > 3);
  std::ranges::reverse(family);  // Workers first, which is the harder order.
  // A terminal signals the whole group.
  for (const pid_t target : to_all ? family : std::vector{-process.pid()}) kill(target, signal);
  CHECK(process.wait() == 128 + signal);
  CHECK(comes_true([&] { return process.family_size() == 0; }));
  CHECK(is_empty(folder / "tmp"));
  if (signal == SIGKILL) return;
  std::ifstream metrics{folder / "out/metrics.jsonl"};
  const std::string steps = std::to_string(std::count(std::istreambuf_iterator{metrics}, {}, '\n'));
  CHECK_THAT(process.errors(), Contains("Stopped after step " + steps + " of") && !Contains("Restarting"));
  CHECK(troupe({"checkpoint", "verify", "out/checkpoints/step-" + steps}).status == 0);
}

TEST_CASE("the progress bar shows loss, speed and time left") {
  ProgressBar log{100, std::nullopt};
  CHECK(log.update({25, 2.5, 1000, 2s}) ==
        "[#####               ]  25/100  loss 2.5000  1000 tokens/s  0:02:30 left\n");
  CHECK(log.update({26, 2.5, 1000, 2s}).empty());
  CHECK_THAT(log.update({100, 1, 1000, 2s}), Contains("0:00:00 left"));

  ProgressBar narrow{100, 30};
  CHECK(narrow.update({25, 2.5, 1000, 2s}) == "\r[]  25/100  loss 2.5000  1000\x1B[K");
  CHECK(narrow.interrupt() == "\n");
  CHECK(narrow.interrupt().empty());
}

}  // namespace
}  // namespace troupe::cli
