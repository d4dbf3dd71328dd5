#include <troupe/train/nn.hpp>

#include "train/cpu_runs.hpp"

#include <catch2/catch.hpp>

#include <numeric>

namespace troupe::train {
namespace {

using Catch::Contains;
using compute::DType;

/// A user's model, in which values feed several ops and one module is called twice.
struct BranchingModel {
  nn::Model model;
  nn::Linear first{model, "first", 3, 6};
  nn::LayerNorm norm{model, "norm", 6};
  nn::Linear shared{model, "shared", 6, 6};
  nn::Linear last = in_next_layer();

  nn::Linear in_next_layer() {
    model.begin_layer();
    return {model, "last", 3, 4, {.bias = false}};
  }

  nn::Value losses(nn::Value inputs, nn::Value labels) const {
    const nn::Value wide = first(inputs);
    const nn::Value once = shared(gelu(norm(wide)), wide);
    const nn::Value twice = add(add(shared(once), once), wide);
    return cross_entropy(last(swiglu(add(twice, twice))), labels);
  }
};

struct BranchingRun : BranchingModel {
  explicit BranchingRun(bool recompute = false, const std::string& frozen = "")
      : program{record(frozen), *device, {.recompute = recompute}},
        optimizer{model.layout(), {}, *device, *rank.collective} {
    optimizer.load(State::Weights, testing::tiny_weights());
    program.feed(inputs, std::vector{0.5F, -1.0F, 2.0F, 1.5F, 0.25F, -0.75F, 1.0F, 1.0F, 0.0F});
    program.feed(labels, std::vector{2, -1, 0});
  }

  nn::Value record(const std::string& frozen) {
    if (!frozen.empty()) model.freeze(frozen);
    return losses(inputs, labels);
  }

  double loss() {
    program.forward(optimizer);
    const std::span<const float> each = program.read_output();
    return std::reduce(each.begin(), each.end(), 0.0);
  }

  std::unique_ptr<compute::Device> device = compute::make_cpu_device(1);
  testing::LoneRank rank;
  nn::Graph graph{model};
  nn::Value inputs = graph.input(DType::F32, graph.rows(5), 3);
  nn::Value labels = graph.input(DType::I32, inputs.rows());
  nn::Program program;
  ShardedOptimizer optimizer;
};

TEST_CASE("the derived backward pass matches finite differences", "[PLAN-1]") {
  const bool recompute = GENERATE(false, true);
  const std::string frozen = GENERATE("", "first", "shared", "last");
  const bool in_one_call = GENERATE(false, true);
  BranchingRun run{recompute, frozen};
  run.optimizer.begin_step();
  if (in_one_call) {
    run.program.train(run.optimizer, 1);
  } else {
    run.program.forward(run.optimizer);
    run.program.backward(run.optimizer, std::vector(3, 1.0F));
  }
  run.optimizer.update(1, 0);

  for (const Layer& layer : trained_part(run.model.layout())) {
    for (const Parameter& nudged : layer) {
      const std::vector<float> gradient = run.optimizer.gather(State::Gradients, nudged.name);
      const auto loss_after = [&](float nudge) {
        run.optimizer.load(State::Weights,
                           [&](const Parameter& parameter, std::size_t first, std::span<float> values) {
                             testing::tiny_weights()(parameter, first, values);
                             if (parameter.name == nudged.name) values.back() += nudge;
                           });
        return run.loss();
      };
      CAPTURE(recompute, frozen, in_one_call, nudged.name);
      CHECK(gradient.back() ==
            Approx((loss_after(2e-3F) - loss_after(-2e-3F)) / 4e-3).epsilon(5e-3).margin(1e-3));
    }
  }
}

TEST_CASE("a graph refuses shapes that do not fit, by the op's name") {
  BranchingModel parts;
  nn::Graph graph{parts.model};
  const nn::Value narrow = graph.input(DType::F32, graph.rows(2), 2);
  const nn::Value wide = graph.input(DType::F32, narrow.rows(), 3);
  CHECK_THROWS_WITH(parts.first(narrow), Contains("first"));
  CHECK_THROWS_WITH(parts.norm(narrow), Contains("norm"));
  CHECK_THROWS_WITH(add(narrow, wide), Contains("add"));
  CHECK_THROWS_WITH(swiglu(wide), Contains("swiglu"));
  CHECK_THROWS_WITH(cross_entropy(wide, narrow), Contains("targets"));
  CHECK_THROWS_WITH(parts.model.freeze("second"), Contains("second"));
  CHECK_THROWS_AS(nn::Program(gelu(wide), *compute::make_cpu_device(1)), InvalidArgument);
}

TEST_CASE("a program refuses numbers that it has no room or use for") {
  BranchingRun run;
  CHECK_THROWS_AS(run.program.feed(run.inputs, std::vector(18, 0.0F)), InvalidArgument);
  CHECK_THROWS_AS(run.program.feed(run.inputs, std::vector(4, 0.0F)), InvalidArgument);
  CHECK_THROWS_AS(run.program.feed(run.labels, std::vector(3, 0.0F)), InvalidArgument);
  run.optimizer.begin_step();
  CHECK_THROWS_WITH(run.program.backward(run.optimizer, std::vector(3, 1.0F)), Contains("forward"));
  run.program.feed(run.labels, std::vector{1, 2});
  CHECK_THROWS_WITH(run.loss(), Contains("rows"));
  run.program.feed(run.labels, std::vector{1, 2, 4});
  CHECK_THROWS_AS(run.loss(), InvalidArgument);
}

}  // namespace
}  // namespace troupe::train
