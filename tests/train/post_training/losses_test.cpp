// benchmarks/post_training_parity.py compares whole runs with TRL's.

#include "post_training/dpo_loss.hpp"
#include "post_training/grpo_loss.hpp"

#include <catch2/catch.hpp>

#include <cmath>

namespace troupe::train {
namespace {

std::vector<rlhf::Sequence> two_answers() { return {{.count = 2}, {.count = 1}}; }

template <class Batch>
void check_gradients(const Batch& batch, const rlhf::TokenValues& outputs) {
  for (std::size_t row = 0; row < outputs.size(); ++row) {
    for (std::size_t token = 0; token < outputs[row].size(); ++token) {
      const auto loss_at = [&](double shift) {
        rlhf::TokenValues shifted = outputs;
        shifted[row][token] += shift;
        return batch.metrics(shifted).at("loss");
      };
      CHECK(batch.gradients(row, outputs).at(token) ==
            Approx((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6).margin(1e-6));
    }
  }
}

TEST_CASE("DPO's losses have their defining values, and gradients to match") {
  // The chosen answer's log-ratio is 1 over two tokens, and the rejected one's is -0.5.
  const auto [kind, expected] = GENERATE(table<dpo::Loss, double>({
      {dpo::Loss::Sigmoid, std::log1p(std::exp(-0.3))},
      {dpo::Loss::Hinge, 0.7},
      {dpo::Loss::Ipo, (1 - 2.5) * (1 - 2.5)},
  }));
  const dpo::PairBatch batch{two_answers(), {{-2, -2}, {-1}}, 0.2, kind};
  const rlhf::TokenValues outputs{{-1.25, -1.75}, {-1.5}};
  CHECK(batch.metrics(outputs).at("loss") == Approx(expected));
  CHECK(batch.metrics(outputs).at("margin") == Approx(0.3));
  check_gradients(batch, outputs);
}

TEST_CASE("GRPO's advantages are relative to the group, and exactly 0 where it agrees") {
  const std::vector<double> rewards{1, 0, 2, 0.1, 0.1, 0.1};
  CHECK(grpo::group_advantages(rewards, 3, grpo::RewardScaling::None) ==
        std::vector<double>{0, -1, 1, 0, 0, 0});
  CHECK(grpo::group_advantages(rewards, 3, grpo::RewardScaling::Group).at(2) == Approx(1 / 1.0001));
  CHECK(grpo::group_advantages(rewards, 3, grpo::RewardScaling::Batch).at(2) ==
        Approx(1 / (std::sqrt(0.643) + 1e-4)));
}

TEST_CASE("GRPO's losses weigh tokens in their own ways") {
  const auto weights = [](grpo::Loss loss) {
    return grpo::token_weights(two_answers(), {.max_completion_tokens = 5, .loss = loss});
  };
  CHECK(weights(grpo::Loss::Dapo) == std::vector{1 / 3.0, 1 / 3.0});
  CHECK(weights(grpo::Loss::Grpo) == std::vector{0.25, 0.5});
  CHECK(weights(grpo::Loss::DrGrpo) == std::vector{0.1, 0.1});
}

TEST_CASE("GRPO clips a ratio only where that lessens the gain") {
  grpo::CompletionBatch batch{.sequences = two_answers(),
                              .advantages = {1, -2},
                              .weights = {0.25, 0.5},
                              .old_outputs = {{0, 0}, {0}},
                              .epsilon_low = 0.2,
                              .epsilon_high = 0.3};
  const rlhf::TokenValues outputs{{std::log(3), std::log(0.5)}, {std::log(0.5)}};
  CHECK(batch.metrics(outputs).at("loss") == Approx(-0.25 * (1.3 + 0.5) + 0.8));
  CHECK(batch.metrics(outputs).at("clipped") == Approx(2 / 3.0));
  batch.reference = {{-1, -2}, {0}};
  batch.beta = 0.4;
  check_gradients(batch, outputs);
}

}  // namespace
}  // namespace troupe::train
