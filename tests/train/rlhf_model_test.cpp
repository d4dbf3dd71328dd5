#include <troupe/compute/cpu_device.hpp>

#include "compute/rank_threads.hpp"
#include "rlhf/rank_sequences.hpp"
#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

namespace troupe::train::rlhf {
namespace {

struct TinyModel {
  bool scores = false;
  Architecture architecture = Architecture::Gpt2;
  OptimizerOptions optimizer;
  std::size_t micro_batch = 0;
  std::size_t per_item = 1;
  ParameterSource weights = testing::tiny_weights();

  /// Calls `body(RankSequences&, Engine&)` on each rank, and merges what they return.
  template <class Body>
  [[nodiscard]] auto on_ranks(std::size_t ranks, const Body& body) const {
    const ModelShape shape{
        .layers = 2, .heads = 2, .width = 12, .context = 12, .vocabulary = 23, .architecture = architecture};
    return merge_ranks(testing::on_rank_threads(ranks, [&](compute::Collective& collective) {
      const auto device = compute::make_cpu_device(1);
      Engine engine{{{shape, scores}, optimizer, {48, 4, 12}}, *device, {collective}};
      engine.load(weights);
      RankSequences sequences{engine, {std::vector(ranks, (3 + ranks) / ranks), micro_batch}, per_item};
      return body(sequences, engine);
    }));
  }

  [[nodiscard]] TokenValues outputs(const LossBatch& batch) const {
    return on_ranks(1,
                    [&](RankSequences& rank, Engine& /*engine*/) { return rank.evaluate(batch.sequences); });
  }
};

/// Uneven sequences with something to learn at every token, and no clip.
LossBatch uneven_batch(Objective objective) {
  LossBatch batch{.objective = objective,
                  .sequences = {Sequence::of_answer({1, 2, 3}, std::vector{4, 5}),
                                Sequence::of_answer({6}, std::vector{7, 8, 9, 10, 11, 12, 13, 14}),
                                Sequence::of_answer({15, 16, 17, 18, 19}, std::vector{20}),
                                Sequence::of_answer({21, 22}, std::vector{0, 1, 2})},
                  .ppo = {.policy_clip = 100, .value_clip = 100}};
  for (const Sequence& sequence : batch.sequences) {
    batch.old_outputs.emplace_back(sequence.count, -3);
    batch.targets.emplace_back(sequence.count, static_cast<double>(sequence.count) - 2.5);
  }
  return batch;
}

TEST_CASE("ranks, stage and pass size change neither outputs nor what is learned", "[rlhf][RLHF-1]") {
  TinyModel model{GENERATE(false, true), GENERATE(Architecture::Gpt2, Architecture::Llama)};
  model.optimizer.adamw.epsilon = 1e-3;  // Or AdamW would make whole steps out of rounding.
  const LossBatch batch = uneven_batch(model.scores ? Objective::Value : Objective::Policy);
  const auto learn_once = [&](RankSequences& rank, Engine& /*engine*/) {
    rank.update(batch, {.learning_rate = 0.01});
    return rank.evaluate(batch.sequences);
  };
  const TokenValues together = model.on_ranks(1, learn_once);
  CHECK(batch.loss(together) < batch.loss(model.outputs(batch)));

  model.micro_batch = 1;
  for (const auto& [ranks, stage] :
       std::vector<std::pair<std::size_t, std::size_t>>{{1, 0}, {2, 2}, {3, 1}, {5, 3}}) {
    CAPTURE(ranks, stage);
    model.optimizer.zero_stage = stage;
    const TokenValues alone = model.on_ranks(ranks, learn_once);
    REQUIRE(alone.size() == together.size());
    for (std::size_t sequence = 0; sequence < alone.size(); ++sequence)
      CHECK_THAT(alone[sequence], Catch::Approx(together[sequence]).margin(1e-4));
  }
}

TEST_CASE("the gradient is that of the loss on the answers' tokens alone", "[rlhf][RLHF-1]") {
  LossBatch batch = uneven_batch(GENERATE(Objective::Policy, Objective::Value, Objective::Ranking));
  TinyModel model{.scores = batch.objective != Objective::Policy};
  if (batch.objective == Objective::Ranking) {
    batch.centering = 0.3;
    model.per_item = 2;
    for (Sequence& sequence : batch.sequences) sequence = Sequence::of_last_token(sequence.tokens);
  }
  // The first position's embedding: all prompts begin there, so a loss on any of their tokens would show.
  const std::string name = "transformer.wpe.weight";
  const std::vector<float> gradient = model
                                          .on_ranks(1,
                                                    [&](RankSequences& rank, Engine& engine) {
                                                      rank.update(batch, {});
                                                      return std::vector<std::vector<float>>{
                                                          engine.parameters().gather(State::Gradients, name)};
                                                    })
                                          .front();
  const auto loss_at = [&](std::size_t element, float shift) {
    model.weights = [&name, element, shift](const Parameter& parameter, std::size_t first,
                                            std::span<float> values) {
      testing::tiny_weights()(parameter, first, values);
      if (parameter.name == name && first == 0) values[element] += shift;
    };
    return batch.loss(model.outputs(batch));
  };
  for (std::size_t element = 0; element < 3; ++element) {
    CHECK(gradient[element] ==
          Approx((loss_at(element, 0.005F) - loss_at(element, -0.005F)) / 0.01).epsilon(0.02).margin(3e-4));
  }
}

TEST_CASE("answers depend on the seed, and not on how the policy is sharded", "[rlhf][RLHF-1]") {
  TinyModel model{.architecture = Architecture::Llama};
  const auto answers = [&](std::size_t ranks, std::uint64_t seed) {
    return model.on_ranks(ranks, [&](RankSequences& rank, Engine& /*engine*/) {
      return rank.sample({{{1, 2, 3}, {4}, {5, 6}}, 8, {0, 1, 2, 3}, seed});
    });
  };
  const TokenLists whole = answers(1, 1);
  CHECK(answers(1, 50) != whole);
  model.optimizer.zero_stage = GENERATE(1, 3);
  model.micro_batch = 1;
  CHECK(answers(2, 1) == whole);
  CHECK(answers(4, 1) == whole);
}

}  // namespace
}  // namespace troupe::train::rlhf
