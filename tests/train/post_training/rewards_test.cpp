#include "post_training/rewards.hpp"
#include "support/cluster.hpp"
#include "train/post_training/test_rewards.hpp"

#include <unistd.h>
#include <catch2/catch.hpp>

#include <cmath>
#include <csignal>

std::vector<double> troupe::testing::count_ascii(const RewardInputs& inputs) {
  std::vector<double> rewards(inputs.size());
  std::ranges::transform(inputs, rewards.begin(), [](const train::grpo::RewardInput& input) {
    return std::ranges::count_if(input.completion, [](unsigned char byte) { return byte < 128; });
  });
  return rewards;
}

std::vector<double> troupe::testing::misbehave(const RewardInputs& inputs) {
  const std::string& how = inputs.at(0).prompt;
  if (how == "throw") throw std::runtime_error{"no marks today"};
  if (how == "crash") raise(SIGKILL);
  if (how == "hang") pause();
  return how == "nan" ? std::vector<double>{NAN} : std::vector<double>{};
}

void troupe::testing::register_code(Registry& code) {
  train::add_to(code);
  code.add<count_ascii>("count_ascii").add<misbehave>("misbehave");
}

namespace troupe::train::grpo {
namespace {

using Catch::Contains;

struct RewardSite {
  [[nodiscard]] double score(const RewardInput& input) const {
    return TextRewards{runtime, config, functions}.score({input}).begin()->second.at(0);
  }

  Runtime runtime = testing::start_cluster();
  Config config;
  RewardFunctions functions;
};

TEST_CASE_METHOD(RewardSite, "the built-in rewards compare a completion with its row's answer") {
  const auto reward = [&](const char* name, const char* completion, const std::string& answer) {
    config.reward = {name};
    return score({.completion = completion, .row = R"({"answer": )" + answer + "}"});
  };
  CHECK(reward("exact_match", " Paris\n", R"("Paris")") == 1);
  CHECK(reward("exact_match", "Paris.", R"("Paris")") == 0);
  CHECK(reward("last_number", "3 and 4 make 7.", "7") == 1);
  CHECK(reward("last_number", "7, or else 8", "7") == 0);
  CHECK(reward("last_number", "It is -1,234.50", R"("#### -1234.5")") == 1);
  CHECK(reward("last_number", "It is -.5", R"("-5e-1")") == 1);
  CHECK(reward("last_number", "Let me see...5", "5") == 1);
  CHECK(reward("last_number", "10-7", "7") == 1);
  CHECK(reward("last_number", "none", "0") == 0);
  CHECK_THROWS_WITH(reward("last_number", "7", "null"), Contains(R"(needs a column "answer")"));
  CHECK_THROWS_WITH(reward("exact", "7", "7"), Contains("the rewards are exact_match, last_number"));
}

TEST_CASE_METHOD(RewardSite, "a reward function that fails, crashes or hangs is named") {
  config.reward = {"judge"};
  functions["judge"] = registered_reward<testing::misbehave>();
  CHECK_THROWS_WITH(score({"throw"}), Contains(R"(the reward "judge" failed)") && Contains("no marks today"));
  CHECK_THROWS_WITH(score({"crash"}), Contains(R"(the reward "judge" failed)"));
  CHECK_THROWS_WITH(score({"nan"}), Contains("it gave nan"));
  CHECK_THROWS_WITH(score({"none"}), Contains("it gave 0 numbers for 1 completions"));
  config.reward_timeout = std::chrono::milliseconds{100};
  CHECK_THROWS_WITH(score({"hang"}), Contains("it took longer than grpo.reward_timeout"));
}

TEST_CASE_METHOD(RewardSite,
                 "a reward command reads and writes JSON Lines, and is named if it fails or hangs") {
  const auto run_script = [&](const std::string& script) {
    config.reward_command = {"sh", "-c", script};
    return score({"why", "$(a) \"b\"\n", true, R"({"id": 3})"});
  };
  CHECK(
      run_script(
          R"sh(grep -cxF '{"prompt":"why","completion":"$(a) \"b\"\n","finished":true,"row":{"id":3}}')sh") ==
      1);
  CHECK(run_script(R"(printf '{"reward": -0.5}\r\n\n')") == -0.5);
  CHECK_THROWS_WITH(run_script("echo broken >&2; exit 3"), Contains("the reward command `sh -c") &&
                                                               Contains("the status 3") &&
                                                               Contains(":\nbroken"));
  CHECK_THROWS_WITH(run_script("echo good"), Contains(R"(line 1 of its output is "good")"));
  CHECK_THROWS_WITH(run_script("echo 1; echo 2"), Contains("it gave 2 numbers for 1 completions"));
  CHECK_THROWS_WITH(run_script("yes"), Contains("it printed more than 64 MiB"));
  config.reward_timeout = std::chrono::milliseconds{50};
  CHECK_THROWS_WITH(run_script("sleep 1000"), Contains("it took longer than grpo.reward_timeout"));
  config.reward_command = {"./no-such-program"};
  CHECK_THROWS_WITH(score({.row = "{}"}), Contains("`./no-such-program` failed: cannot start it"));
}

}  // namespace
}  // namespace troupe::train::grpo
