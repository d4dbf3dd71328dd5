#include "rlhf/loss_batch.hpp"

#include <catch2/catch.hpp>

#include <cmath>

namespace troupe::train::rlhf {
namespace {

using Numbers = std::vector<double>;

TEST_CASE("the reward loss is -log sigmoid of the margin", "[rlhf]") {
  CHECK(reward_loss(0).value == Approx(0.693147).margin(1e-6));
  CHECK(reward_loss(1).value == Approx(0.313262).margin(1e-6));
  CHECK(reward_loss(-1000).value == 1000);
  CHECK(reward_loss(-1000).derivative == -1);
  CHECK(reward_loss(1000).value == 0);

  const LossBatch pairs{.sequences = std::vector(4, Sequence::of_last_token({7, 8}))};
  const TokenValues scores{{2}, {2}, {4}, {3}};
  CHECK(pairs.loss(scores) == Approx((0.693147 + 0.313262) / 2));
  CHECK(pairs.gradients(0, scores) == Numbers{-0.25});
  CHECK(pairs.gradients(1, scores) == Numbers{0.25});
  CHECK(ranking_accuracy(scores) == 0.5);
}

TEST_CASE("PPO's defaults turn log-ratios, a score and values into rewards and advantages", "[rlhf]") {
  const PpoConfig ppo;
  CHECK(Numbers{ppo.kl_weight, ppo.score_clip, ppo.gamma, ppo.lambda, ppo.policy_clip, ppo.value_clip} ==
        Numbers{0.1, 5, 1, 0.95, 0.2, 0.2});
  const Numbers rewards = token_rewards(Numbers{0.5, -0.2, 0}, 7, ppo);
  CHECK_THAT(rewards, Catch::Approx(Numbers{-0.05, 0.02, 5}));
  CHECK(token_rewards(Numbers{0}, -7, ppo) == Numbers{-5});
  CHECK_THAT(advantages(rewards, Numbers{1, 2, 3}, ppo), Catch::Approx(Numbers{3.724, 2.92, 2}));
  CHECK_THAT(advantages(Numbers{0, 4}, Numbers{1, 2}, {.gamma = 0.5, .lambda = 0.5}),
             Catch::Approx(Numbers{0.5, 2}));
}

TEST_CASE("a rollout gives the policy its advantages, and the critic its returns", "[rlhf][RLHF-1]") {
  const Rollout rollout{.sequences = {Sequence::of_answer({9, 9}, std::vector{1, 2, 3}),
                                      Sequence::of_answer({9, 9, 9, 9}, std::vector{1})},
                        .log_probabilities = {{-1, -1.2, -3}, {-2}},
                        .reference_log_probabilities = {{-1.5, -1, -3}, {-2}},
                        .values = {{1, 2, 3}, {0}},
                        .scores = {{7}, {1}}};
  const auto [policy, critic] = rollout.batches({});
  CHECK_THAT(policy.targets[0], Catch::Approx(Numbers{3.724, 2.92, 2}));
  CHECK_THAT(critic.targets[0], Catch::Approx(Numbers{4.724, 4.92, 5}));
  CHECK(rollout.divergence() == Approx(0.15));
  // Four answer tokens, however long the prompts are.
  CHECK(policy.loss(rollout.log_probabilities) == Approx(-(3.724 + 2.92 + 2 + 1) / 4));
  CHECK(critic.gradients(1, rollout.values) == Numbers{-0.25});

  const auto [whitened, same] = rollout.batches({.whiten_advantages = true});
  CHECK(mean_of_sums(whitened.targets) == Approx(0).margin(1e-9));
  CHECK(whitened.targets[1][0] == Approx(-1.3867).margin(1e-3));
  CHECK(same.targets == critic.targets);
}

TEST_CASE("each PPO loss is the worse of its free and its clipped form", "[rlhf]") {
  CHECK(policy_loss(std::log(1.5), 1, {}).value == Approx(-1.2));
  CHECK(policy_loss(std::log(1.5), -1, {}).value == Approx(1.5));
  CHECK(policy_loss(std::log(0.5), 1, {}).value == Approx(-0.5));
  CHECK(policy_loss(std::log(0.5), -1, {}).value == Approx(0.8));
  CHECK(value_loss(2, 1, 3, {}).value == Approx(1.8 * 1.8 / 2));
  CHECK(value_loss(0, 1, 3, {}).value == Approx(4.5));
}

TEST_CASE("each derivative is that of its loss", "[rlhf]") {
  const double at = GENERATE(-2.0, -0.5, -0.1, 0.0, 0.1, 0.5, 2.0);
  const double target = GENERATE(-1.5, 0.7);
  const auto check_derivative = [&](const auto& loss) {
    CHECK(loss(at).derivative == Approx((loss(at + 1e-6).value - loss(at - 1e-6).value) / 2e-6).margin(1e-6));
  };
  check_derivative(reward_loss);
  check_derivative([&](double log_ratio) { return policy_loss(log_ratio, target, {}); });
  check_derivative([&](double value) { return value_loss(value, 0, target, {}); });
}

}  // namespace
}  // namespace troupe::train::rlhf
