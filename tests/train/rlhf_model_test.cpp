#include <troupe/compute/cpu_device.hpp>

#include "compute/rank_threads.hpp"
#include "rlhf/exercise.hpp"
#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

namespace troupe::train::rlhf {
namespace {

TokenModelOptions tiny_token_model(bool scores, Architecture architecture) {
  return {.shape = {.layers = 2,
                    .heads = 2,
                    .width = 12,
                    .context = 12,
                    .vocabulary = 23,
                    .architecture = architecture},
          .scores = scores,
          .trained = true,
          .sets_per_pass = 4,
          .most_inputs = 12};
}

std::vector<Row> uneven_rows() {
  return {Row::of_answer({1, 2, 3}, std::vector{4, 5}),
          Row::of_answer({6}, std::vector{7, 8, 9, 10, 11, 12, 13, 14}),
          Row::of_answer({15, 16, 17, 18, 19}, std::vector{20}),
          Row::of_answer({21, 22}, std::vector{0, 1, 2})};
}

/// Calls `body(TokenModel&)` on each rank, and joins the shares that it returns.
template <class Body>
auto on_model_ranks(std::size_t ranks, const TokenModelOptions& options, const Body& body,
                    const ParameterSource& weights = testing::tiny_weights()) {
  auto shares = testing::on_rank_threads(ranks, [&](compute::Collective& collective) {
    const auto device = compute::make_cpu_device(1);
    TokenModel model{options, weights, *device, collective};
    return body(model);
  });
  for (std::size_t rank = 1; rank < ranks; ++rank)
    shares[0].insert(shares[0].end(), shares[rank].begin(), shares[rank].end());
  return shares[0];
}

/// One with something to learn at every token, and no clip.
Exercise exercise_for(const TokenModelOptions& options, const std::vector<Row>& rows) {
  Exercise exercise{.objective = options.scores ? Objective::Value : Objective::Policy,
                    .rows = rows,
                    .ppo = {.policy_clip = 100, .value_clip = 100}};
  for (const Row& row : rows) {
    exercise.before.emplace_back(row.count, -3);
    exercise.aims.emplace_back(row.count, static_cast<double>(row.count) - 2.5);
  }
  return exercise;
}

TEST_CASE("padding, ranks, stage and pass size change neither outputs nor what is learned",
          "[rlhf][RLHF-1]") {
  const bool scores = GENERATE(false, true);
  TokenModelOptions options = tiny_token_model(scores, GENERATE(Architecture::Gpt2, Architecture::Llama));
  options.optimizer.adamw.epsilon = 1e-3;  // Or AdamW would make whole steps out of rounding.
  const Exercise exercise = exercise_for(options, uneven_rows());
  const auto learn_once = [&](TokenModel& model) {
    model.learn(exercise.rows, exercise.slopes(), 1, 0.01);
    return model.evaluate(exercise.rows);
  };
  const Series padded = on_model_ranks(1, options, learn_once);
  const Series before =
      on_model_ranks(1, options, [&](TokenModel& model) { return model.evaluate(exercise.rows); });
  CHECK(exercise.loss(padded) < exercise.loss(before));

  options.sets_per_pass = 1;  // Each row is alone, so none is padded.
  for (const auto& [ranks, stage] :
       std::vector<std::pair<std::size_t, std::size_t>>{{1, 0}, {2, 2}, {3, 1}, {5, 3}}) {
    CAPTURE(ranks, stage);
    options.optimizer.zero_stage = stage;
    const Series alone = on_model_ranks(ranks, options, learn_once);
    REQUIRE(alone.size() == padded.size());
    for (std::size_t row = 0; row < alone.size(); ++row)
      CHECK_THAT(alone[row], Catch::Approx(padded[row]).margin(1e-4));
  }
}

TEST_CASE("the gradient is that of the loss on the answers' tokens alone", "[rlhf][RLHF-1]") {
  const Objective objective = GENERATE(Objective::Policy, Objective::Value, Objective::Ranking);
  TokenModelOptions options = tiny_token_model(objective != Objective::Policy, Architecture::Gpt2);
  Exercise exercise = exercise_for(options, uneven_rows());
  if (objective == Objective::Ranking) {
    exercise.objective = objective;
    exercise.centering = 0.3;
    options.rows_together = 2;
    for (Row& row : exercise.rows) row = Row::of_last_token(row.tokens);
  }
  // The first position's embedding: all prompts begin there, so a loss on any of their tokens would show.
  const std::string name = "transformer.wpe.weight";
  const std::vector<float> gradient = on_model_ranks(1, options, [&](TokenModel& model) {
    model.learn(exercise.rows, exercise.slopes(), 1, 0);
    return model.optimizer().gather(State::Gradients, name);
  });
  const auto loss_at = [&](std::size_t element, float shift) {
    const auto shifted = [&](const Parameter& parameter, std::size_t first, std::span<float> values) {
      testing::tiny_weights()(parameter, first, values);
      if (parameter.name == name && first == 0) values[element] += shift;
    };
    return exercise.loss(on_model_ranks(
        1, options, [&](TokenModel& model) { return model.evaluate(exercise.rows); }, shifted));
  };
  for (std::size_t element = 0; element < 3; ++element) {
    CHECK(gradient[element] ==
          Approx((loss_at(element, 0.005F) - loss_at(element, -0.005F)) / 0.01).epsilon(0.02).margin(3e-4));
  }
}

TEST_CASE("answers depend on the seed, and not on how the policy is sharded", "[rlhf][RLHF-1]") {
  TokenModelOptions options = tiny_token_model(false, Architecture::Llama);
  const auto answers = [&](std::size_t ranks, std::uint64_t seed) {
    return on_model_ranks(ranks, options, [&](TokenModel& model) {
      return model.answer({{1, 2, 3}, {4}, {5, 6}}, 8, {0, 1, 2, 3}, seed);
    });
  };
  const Texts whole = answers(1, 1);
  CHECK(answers(1, 50) != whole);
  options.optimizer.zero_stage = GENERATE(1, 3);
  options.sets_per_pass = 1;
  CHECK(answers(2, 1) == whole);
  CHECK(answers(4, 1) == whole);
}

}  // namespace
}  // namespace troupe::train::rlhf
