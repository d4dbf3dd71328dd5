#include <troupe/compute/cpu_device.hpp>
#include <troupe/runtime/error.hpp>
#include <troupe/train/optimizer.hpp>

#include "compute/rank_threads.hpp"
#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

#include <cmath>

namespace troupe::train {
namespace {

/// Four layers, so that two of them share a slot.
Layout bowl_layout() {
  Layout layout;
  for (const std::string name : {"a", "b", "c", "d"}) {
    layout.push_back({{name, Parameter::Kind::Matrix, 3, 101, 0, 0, 1}, {name + ".bias", {}, 1, 7, 0, 1, 0}});
  }
  return layout;
}

/// One pass of the loss `share * sum(weights^2) / 2`, whose gradient is `share * weights`.
void pass_over_bowl(ShardedOptimizer& optimizer, float share, bool finishing) {
  for (std::size_t index = optimizer.layout().size(); index-- > 0;) {
    const HeldLayer layer{optimizer, index, Pass::Backward};
    for (const std::size_t parameter : {0, 1}) {
      const auto weights = layer.weight(parameter).elements<const float>();
      for (std::size_t i = 0; i < weights.size(); ++i) {
        layer.gradient(parameter).elements<float>()[i] += share * weights[i];
        optimizer.sums().elements<float>()[0] += share * weights[i] * weights[i] / 2;
      }
    }
    if (finishing) layer.finish_gradients();
  }
}

TEST_CASE("an optimizer trains any layout as plain AdamW does, whether or not layers are finished") {
  const std::size_t stage = GENERATE(0U, 1U, 2U, 3U);
  const bool finishing = GENERATE(false, true);
  CAPTURE(stage, finishing);
  const OptimizerConfig adamw{.clip_norm = INFINITY};
  constexpr double rate = 0.1;
  const auto train = [&](compute::Collective& group) {
    const auto device = compute::make_cpu_device(1);
    ShardedOptimizer optimizer{bowl_layout(), {adamw, stage}, *device, group};
    optimizer.load(State::Weights, initial_weights(5));
    for (std::uint64_t step = 1; step <= 3; ++step) {
      optimizer.begin_step();
      pass_over_bowl(optimizer, 1.0F / 6, finishing);
      if (finishing) optimizer.begin_pass(true);
      pass_over_bowl(optimizer, 1.0F / 6, finishing);
      const Update update = optimizer.update(step, rate);
      if (update.sums[0] != Approx(update.gradient_norm * update.gradient_norm / 2).epsilon(1e-4))
        throw InternalError{"the loss and the gradient's norm disagree"};
    }
    return optimizer.gather(State::Weights, "b");
  };
  std::vector<float> expected(303);
  initial_weights(5)(bowl_layout()[1][0], 0, expected);
  for (float& weight : expected) {
    double first = 0;
    double second = 0;
    for (int step = 1; step <= 3; ++step) {
      first = adamw.beta1 * first + (1 - adamw.beta1) * weight;
      second = adamw.beta2 * second + (1 - adamw.beta2) * weight * weight;
      const double direction = first / (1 - std::pow(adamw.beta1, step)) /
                               (std::sqrt(second / (1 - std::pow(adamw.beta2, step))) + adamw.epsilon);
      weight = static_cast<float>(weight * (1 - rate * adamw.weight_decay) - rate * direction);
    }
  }
  const auto results = testing::on_rank_threads(3, train);
  for (const std::vector<float>& weights : results) CHECK_THAT(weights, Catch::Approx(expected).margin(1e-5));
  CHECK(testing::on_network_threads(3, train) == results);
}

TEST_CASE("a language model whose exchanges run behind its kernels matches PyTorch",
          "[ENGINE-1][NETWORK-1]") {
  const testing::TinyRun tiny{.zero_stage = GENERATE(0U, 1U, 2U, 3U), .micro_batch = 1};
  const auto train = [&](compute::Collective& group) {
    return tiny.run(*compute::make_cpu_device(1), group);
  };
  const std::vector<StepResult> results = testing::on_network_threads(3, train).front();
  testing::check_against_pytorch(results);
  CHECK(results.back().loss == testing::on_rank_threads(3, train).front().back().loss);
}

TEST_CASE("an optimizer refuses a layout or an order of calls that would give wrong numbers") {
  using Catch::Contains;
  const auto device = compute::make_cpu_device(1);
  const compute::SharedMemoryGroup memory{{1}};
  const auto alone = compute::SharedMemoryGroup::join(memory.address(), {0}, std::chrono::seconds{1});
  const auto make = [&](const Layout& layout, std::size_t stage = 1) {
    return ShardedOptimizer{layout, {.zero_stage = stage}, *device, *alone};
  };
  CHECK_THROWS_WITH(make({}), Contains("no layer"));
  CHECK_THROWS_WITH(make({{{.name = "w", .cols = 1}}, {{.name = "w", .cols = 2}}}), Contains("twice"));
  CHECK_THROWS_WITH(make({{{.name = "w", .rows = 2, .cols = 2}}}), Contains("must be Matrix"));
  CHECK_THROWS_WITH(make(bowl_layout(), 4), Contains("`zero_stage` is 4"));

  ShardedOptimizer optimizer = make(bowl_layout());
  CHECK_THROWS_WITH(pass_over_bowl(optimizer, 1, true), Contains("no weights yet"));
  optimizer.load(State::Weights, initial_weights(1));
  CHECK_THROWS_WITH(optimizer.gather(State::Weights, "z"), Contains("no parameter \"z\""));
  CHECK_THROWS_WITH(pass_over_bowl(optimizer, 1, true), Contains("after begin_step"));
  CHECK_THROWS_WITH(optimizer.update(1, 0.1), Contains("after begin_step"));
  optimizer.begin_step();
  optimizer.begin_pass(true);
  pass_over_bowl(optimizer, 1, true);
  CHECK_THROWS_WITH(pass_over_bowl(optimizer, 1, true), Contains("last pass"));
}

}  // namespace
}  // namespace troupe::train
