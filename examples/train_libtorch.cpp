// Trains a libtorch model on three CPU workers. Torch computes the gradients. Troupe owns the weights, shards
// them and AdamW's state, and saves checkpoints. They share memory through DLPack, so nothing is copied.
//
//   train_libtorch CHECKPOINTS EPOCHS
//
// Run it again with more EPOCHS, and it goes on where it was.

// Torch brings a newer DLPack header, which must come first.
// clang-format off
#include <ATen/DLConvertor.h>
#include <torch/nn.h>
// clang-format on

#include <troupe/gpu/dlpack.hpp>
#include <troupe/train/train.hpp>
#include <troupe/troupe.hpp>

#include "points.hpp"

#include <charconv>
#include <iostream>

namespace {

namespace train = troupe::train;
using troupe::datasets::Dataset;

constexpr std::size_t batch_rows = 64;

/// All the parameters as one layer.
train::Layout layout_of(const torch::nn::Module& model) {
  train::Layer layer;
  for (const auto& entry : model.named_parameters()) {
    const auto size = static_cast<std::size_t>(entry->numel());
    const auto rows = static_cast<std::size_t>(entry->dim() > 1 ? entry->size(0) : 1);
    const auto kind = entry->dim() > 1 ? train::Parameter::Kind::Matrix : train::Parameter::Kind::Vector;
    layer.push_back({.name = entry.key(), .kind = kind, .rows = rows, .cols = size / rows});
  }
  return {layer};
}

/// Points the model's weights and gradients at the layer's memory.
void share_memory(torch::nn::Module& model, const train::HeldLayer& layer) {
  std::size_t index = 0;
  for (torch::Tensor& parameter : model.parameters()) {
    parameter.set_data(at::fromDLPack(troupe::gpu::to_dlpack(layer.weight(index))).view_as(parameter));
    parameter.mutable_grad() =
        at::fromDLPack(troupe::gpu::to_dlpack(layer.gradient(index))).view_as(parameter);
    ++index;
  }
}

/// Runs on every rank.
void fit(train::Member& member, const std::uint64_t& epochs) {
  at::set_num_threads(1);
  at::manual_seed(1);  // Every rank must start from the same weights.
  torch::nn::Sequential model{torch::nn::Linear{2, 32}, torch::nn::Tanh{}, torch::nn::Linear{32, 2}};
  train::ShardedOptimizer optimizer{
      layout_of(*model), {.zero_stage = 2}, member.device(), member.collective()};
  std::uint64_t step = member.restore(optimizer).value_or(train::RunRecord{}).step;
  if (step == 0) {
    optimizer.load(train::State::Weights,
                   [&](const train::Parameter& parameter, std::size_t first, std::span<float> values) {
                     const float* own = model->named_parameters()[parameter.name].const_data_ptr<float>();
                     std::copy_n(own + first, values.size(), values.begin());
                   });
  }

  for (std::uint64_t epoch = member.first_epoch("train"); epoch < epochs; ++epoch) {
    for (const auto& batch : member.batches("train", epoch, {.batch_size = batch_rows})) {
      const Points points{batch};
      optimizer.begin_step();
      {
        const train::HeldLayer layer{optimizer, 0, train::Pass::Backward};
        share_memory(*model, layer);
        const torch::Tensor logits = model->forward(torch::tensor(points.coordinates).view({-1, 2}));
        // The ranks' gradients are summed, and every rank has equally many rows.
        const torch::Tensor loss =
            torch::nn::functional::cross_entropy(logits, torch::tensor(points.labels)) /
            static_cast<double>(member.world().value);
        loss.backward();
        optimizer.sums().elements<float>()[0] += loss.item<float>();
      }
      const train::Update update = optimizer.update(++step, 0.02);
      if (step % 50 != 0) continue;
      member.report({{"step", static_cast<double>(step)}, {"loss", update.sums[0]}});
      member.save(optimizer, {.step = step});
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  train::add_to(code);
  train::add_gang_function<fit>(code, "fit");
  troupe::datasets::add_function<make_up_points>(code, "make_up_points");
  troupe::serve_if_worker(code, argc, argv);
  const std::string_view count = argc == 3 ? argv[2] : "";
  std::uint64_t epochs = 0;
  const auto [end, fault] = std::from_chars(count.data(), count.data() + count.size(), epochs);
  if (fault != std::errc{} || end != count.data() + count.size()) {
    std::cerr << "Usage: train_libtorch CHECKPOINTS EPOCHS\n";
    return 2;
  }
  const troupe::Runtime runtime = troupe::start(code);
  const Dataset points = Dataset::range(runtime, 19'200, 4800).map_batches<make_up_points>({}, 0.0);
  const train::GangOptions options{.workers = 3, .datasets = {{"train", points}}, .checkpoints = argv[1]};
  train::with_restarts(runtime, options, {.max_restarts = 3}, [&](train::Gang& gang) {
    gang.run<fit>(epochs, [](const train::Metrics& metrics) {
      std::cout << "Step " << metrics.at("step") << ": loss " << metrics.at("loss") << '\n';
    });
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
