#include "cli/troupe_process.hpp"

#include <catch2/catch.hpp>

#include <cstdlib>

namespace troupe::cli {
namespace {

TEST_CASE("a failed RLHF step names its log and a command that finishes the run", "[rlhf]") {
  using Catch::Contains;
  testing::ScratchFolder folder;
  std::string rows;
  for (int row = 0; row < 5; ++row)
    rows += R"({"prompt": "q", "chosen": "yes", "rejected": "no"})"
            "\n";
  folder.write("it's data.jsonl", rows);
  folder.write("rlhf.toml", R"(
    model = {architecture = "llama", layers = 1, heads = 2, width = 8, context = 32, vocabulary = 256, tied_head = false}
    run = {batch = 2}
    ppo = {max_answer_tokens = 3})");
  const std::filesystem::path obstacle = folder.write("out/2-reward/checkpoints/step-1/mine.txt", "mine");

  testing::TroupeProcess wrong{folder, {"rlhf", "--step", "1", "4", "rlhf.toml", "--resume"}};
  CHECK(wrong.wait() == 2);
  CHECK_THAT(wrong.errors(), Contains(R"(--step has "4")"));

  testing::TroupeProcess failed{
      folder,
      {"rlhf", "rlhf.toml", "--resume", "--set", "data.train=it's data.jsonl", "--set", "run.output=out"}};
  CHECK(failed.wait() != 0);
  const std::string errors = failed.errors();
  const std::filesystem::path log = folder / "out/2-reward/log.txt";
  REQUIRE_THAT(errors, Contains("step 2 did not finish") && Contains("Its log is " + log.string()) &&
                           Contains("--step 2 3 --resume"));
  CHECK_THAT(datasets::InputFile{log}.read_some(0, SIZE_MAX), Contains("mine.txt is not Troupe's"));

  remove(obstacle);
  const std::string again = "cd / && unset TROUPE_ADDRESS && " + errors.substr(errors.rfind("\n  ") + 3);
  REQUIRE(std::system(again.c_str()) == 0);  // NOLINT(cert-env33-c): it is a line for a shell.
  testing::TroupeProcess generate{
      folder, {"generate", "out/3-ppo/model", "--prompt", "User: q\nAssistant:", "--max-tokens", "3"}};
  CHECK(generate.wait() == 0);
  testing::TroupeProcess from_reward{folder, {"generate", "out/2-reward/model", "--prompt", "q"}};
  CHECK(from_reward.wait() == 2);
  CHECK_THAT(from_reward.errors(), Contains("is a reward model"));
}

}  // namespace
}  // namespace troupe::cli
