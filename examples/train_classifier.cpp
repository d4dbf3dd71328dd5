// Trains a small network to tell two classes of points apart, with a loop of its own on three workers.
//
//   train_classifier TRAIN HELD_OUT CHECKPOINTS    two Parquet datasets with the columns x, y and label
//   train_classifier                               does the same on made-up points, in a temporary folder
//
// Run it again with the same CHECKPOINTS, and it goes on where it was.

#include <troupe/train/nn.hpp>
#include <troupe/train/train.hpp>
#include <troupe/troupe.hpp>

#include "points.hpp"

#include <unistd.h>

#include <iostream>

namespace {

namespace train = troupe::train;
namespace nn = train::nn;
using troupe::compute::DType;
using troupe::datasets::Batch;
using troupe::datasets::Dataset;

constexpr std::size_t batch_rows = 64;

/// Runs on every rank, and returns the accuracy on the held-out points.
double fit(train::Member& member, const std::uint64_t& epochs) {
  nn::Model model;
  const nn::Linear hidden{model, "hidden", 2, 32, {.deviation = 0.5F}};
  model.begin_layer();
  const nn::Linear output{model, "output", 32, 2, {.deviation = 0.5F}};

  nn::Graph graph{model};
  const nn::Value coordinates = graph.input(DType::F32, graph.rows(batch_rows), 2);
  const nn::Value labels = graph.input(DType::I32, coordinates.rows());
  nn::Program losses{cross_entropy(output(gelu(hidden(coordinates))), labels),
                     member.device(),
                     {.collective = &member.collective()}};
  const auto feed = [&](const Points& points) {
    losses.feed(coordinates, points.coordinates);
    losses.feed(labels, points.labels);
  };

  train::ShardedOptimizer optimizer{model.layout(), {.zero_stage = 3}, member.device(), member.collective()};
  std::uint64_t step = member.restore(optimizer).value_or(train::RunRecord{}).step;
  if (step == 0) optimizer.load(train::State::Weights, train::initial_weights(1));

  for (std::uint64_t epoch = member.first_epoch("train"); epoch < epochs; ++epoch) {
    for (const Batch& batch : member.batches("train", epoch, {.batch_size = batch_rows})) {
      const float all_rows = static_cast<float>(batch->num_rows()) * static_cast<float>(member.world().value);
      feed(Points{batch});
      optimizer.begin_step();
      member.device().run(troupe::compute::Sum{losses.train(optimizer, 1 / all_rows), optimizer.sums()});
      const train::Update update = optimizer.update(++step, 0.02);
      if (step % 50 != 0) continue;
      member.report({{"step", static_cast<double>(step)}, {"loss", update.sums[0] / all_rows}});
      member.save(optimizer, {.step = step});
    }
  }

  double right = 0;
  double rows = 0;
  for (const Batch& batch : member.batches("held_out", 0, {.batch_size = batch_rows})) {
    feed(Points{batch});
    losses.forward(optimizer);
    // Of two classes, the right one is the likelier if its probability is above a half.
    for (const float loss : losses.read_output()) right += std::exp(-loss) > 0.5 ? 1 : 0;
    rows += static_cast<double>(batch->num_rows());
  }
  if (rows == 0) throw troupe::InvalidData{"there are no held-out points"};
  return right / rows;
}

void train_on(const troupe::Runtime& runtime, const std::string& points, const std::string& held_out,
              const std::string& checkpoints) {
  const train::GangOptions options{.workers = 3,
                                   .datasets = {{"train", Dataset::read(runtime, {points}).shuffle(1)},
                                                {"held_out", Dataset::read(runtime, {held_out})}},
                                   .whole = {"held_out"},
                                   .checkpoints = checkpoints};
  train::with_restarts(runtime, options, {.max_restarts = 3}, [](train::Gang& gang) {
    const std::vector<double> accuracy = gang.call<fit>(3, [](const train::Metrics& metrics) {
      std::cerr << "Step " << metrics.at("step") << ": loss " << metrics.at("loss") << '\n';
    });
    std::cout << "Held-out accuracy: " << std::floor(100 * accuracy[0]) << "%\n";
  });
}

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  train::add_to(code);
  train::add_gang_function<fit>(code, "fit");
  troupe::datasets::add_function<make_up_points>(code, "make_up_points");
  troupe::serve_if_worker(code, argc, argv);
  if (argc != 1 && argc != 4) {
    std::cerr << "Usage: train_classifier [TRAIN HELD_OUT CHECKPOINTS]\n";
    return 2;
  }
  const troupe::Runtime runtime = troupe::start(code);
  if (argc == 4) {
    train_on(runtime, argv[1], argv[2], argv[3]);
    return 0;
  }
  const auto folder = std::filesystem::temp_directory_path() / ("troupe-points-" + std::to_string(getpid()));
  Dataset::range(runtime, 19'200, 4800).map_batches<make_up_points>({}, 0.0).write(folder / "train");
  Dataset::range(runtime, 1000).map_batches<make_up_points>({}, 0.3).write(folder / "held_out");
  train_on(runtime, folder / "train", folder / "held_out", folder / "checkpoints");
  remove_all(folder);
} catch (const troupe::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
