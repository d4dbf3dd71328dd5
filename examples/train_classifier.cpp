// Trains a small network to tell two classes of points apart, with a loop of its own on three workers.
//
//   train_classifier TRAIN HELD_OUT CHECKPOINTS    two Parquet datasets with the columns x, y and label
//   train_classifier                               does the same on made-up points, in a temporary folder
//
// Run it again with the same CHECKPOINTS, and it goes on where it was.

#include <troupe/datasets/datasets.hpp>
#include <troupe/train/train.hpp>
#include <troupe/troupe.hpp>

#include <arrow/array.h>
#include <arrow/builder.h>
#include <arrow/record_batch.h>
#include <unistd.h>

#include <cmath>
#include <iostream>

namespace {

namespace compute = troupe::compute;
namespace train = troupe::train;
using troupe::datasets::Batch;
using troupe::datasets::Dataset;

constexpr std::size_t batch_rows = 64;
constexpr std::size_t hidden_width = 32;
constexpr std::size_t classes = 2;

template <class Array>
const Array& column_of(const Batch& batch, const std::string& name) {
  const auto* column = dynamic_cast<const Array*>(batch->GetColumnByName(name).get());
  if (column == nullptr || column->null_count() != 0)
    throw troupe::InvalidData{"x and y must be float64 and label int64, with no nulls; " + name + " is not"};
  return *column;
}

/// Two linear layers with a GELU between them. It runs on a CPU, whose tensors are host memory.
class Network {
 public:
  Network(compute::Device& device, train::ShardedOptimizer& optimizer)
      : device_{device}, optimizer_{optimizer} {}

  static train::Layout layout() {
    const auto linear = [](const std::string& name, std::size_t outputs, std::size_t inputs) {
      return train::Layer{{.name = name + ".weight",
                           .kind = train::Parameter::Kind::Matrix,
                           .rows = outputs,
                           .cols = inputs,
                           .initial_deviation = 0.5F},
                          {.name = name + ".bias", .cols = outputs}};
    };
    return {linear("hidden", hidden_width, 2), linear("output", classes, hidden_width)};
  }

  /// Returns how many rows it gets right.
  std::size_t forward(const Batch& batch) {
    read(batch);
    {
      const train::HeldLayer layer{optimizer_, 0, train::Pass::Forward};
      device_.run(compute::Linear{.input = rows_of(points_),
                                  .weight = layer.weight(0),
                                  .bias = layer.weight(1),
                                  .pre_gelu = rows_of(pre_gelu_),
                                  .output = rows_of(hidden_)});
    }
    const train::HeldLayer layer{optimizer_, 1, train::Pass::Forward};
    device_.run(compute::Linear{.input = rows_of(hidden_),
                                .weight = layer.weight(0),
                                .bias = layer.weight(1),
                                .output = rows_of(logits_)});
    std::size_t right = 0;
    for (std::size_t row = 0; row < rows_; ++row)
      right += (logits_[row * classes + 1] > logits_[row * classes]) == (labels_[row] == 1) ? 1 : 0;
    return right;
  }

  /// Adds this rank's part of the mean loss, and of its gradients. Every rank has equally many rows.
  void backward(compute::WorldSize world) {
    device_.run(compute::CrossEntropy{.logits = rows_of(logits_),
                                      .targets = {labels_.data(), compute::DType::I32, 1, rows_},
                                      .losses = rows_of(losses_),
                                      .d_logits = rows_of(logits_),
                                      .classes = classes,
                                      .gradient_scale = 1 / static_cast<float>(rows_ * world.value)});
    device_.run(compute::Sum{.input = rows_of(losses_), .total = optimizer_.sums()});
    backward_through(1, {.input = rows_of(hidden_),
                         .input_pre_gelu = rows_of(pre_gelu_),
                         .d_output = rows_of(logits_),
                         .d_input = rows_of(d_hidden_)});
    backward_through(
        0, {.input = rows_of(points_), .d_output = rows_of(d_hidden_), .d_input = rows_of(d_points_)});
  }

 private:
  using Floats = std::vector<float>;

  compute::Tensor rows_of(Floats& values) const {
    return {values.data(), compute::DType::F32, rows_, values.size() / batch_rows};
  }

  void read(const Batch& batch) {
    const auto& x = column_of<arrow::DoubleArray>(batch, "x");
    const auto& y = column_of<arrow::DoubleArray>(batch, "y");
    const auto& label = column_of<arrow::Int64Array>(batch, "label");
    rows_ = 0;
    for (std::int64_t row = 0; row < batch->num_rows(); ++row, ++rows_) {
      if (label.Value(row) != 0 && label.Value(row) != 1) throw troupe::InvalidData{"a label must be 0 or 1"};
      points_[2 * rows_] = static_cast<float>(x.Value(row));
      points_[2 * rows_ + 1] = static_cast<float>(y.Value(row));
      labels_[rows_] = static_cast<std::int32_t>(label.Value(row));
    }
  }

  void backward_through(std::size_t index, compute::LinearBackward kernel) {
    const train::HeldLayer layer{optimizer_, index, train::Pass::Backward};
    kernel.weight = layer.weight(0);
    kernel.d_weight = layer.gradient(0);
    kernel.d_bias = layer.gradient(1);
    device_.run(kernel);
    layer.finish_gradients();
  }

  compute::Device& device_;
  train::ShardedOptimizer& optimizer_;
  std::size_t rows_ = 0;
  std::vector<std::int32_t> labels_ = std::vector<std::int32_t>(batch_rows);
  Floats points_ = Floats(batch_rows * 2);
  Floats d_points_ = points_;
  Floats hidden_ = Floats(batch_rows * hidden_width);
  Floats d_hidden_ = hidden_;
  Floats pre_gelu_ = hidden_;
  Floats logits_ = Floats(batch_rows * classes);
  Floats losses_ = Floats(batch_rows);
};

/// Runs on every rank, and returns the accuracy on the held-out points.
double fit(train::Member& member, const std::uint64_t& epochs) {
  train::ShardedOptimizer optimizer{
      Network::layout(), {.zero_stage = 3}, member.device(), member.collective()};
  Network network{member.device(), optimizer};
  std::uint64_t step = member.restore(optimizer).value_or(train::RunRecord{}).step;
  if (step == 0) optimizer.load(train::State::Weights, train::initial_weights(1));

  for (std::uint64_t epoch = member.first_epoch("train"); epoch < epochs; ++epoch) {
    for (const Batch& batch : member.batches("train", epoch, {.batch_size = batch_rows})) {
      optimizer.begin_step();
      network.forward(batch);
      network.backward(member.world());
      const train::Update update = optimizer.update(++step, 0.02);
      if (step % 50 != 0) continue;
      const double rows = static_cast<double>(batch->num_rows()) * static_cast<double>(member.world().value);
      member.report({{"step", static_cast<double>(step)}, {"loss", update.sums[0] / rows}});
      member.save(optimizer, {.step = step});
    }
  }

  double right = 0;
  double rows = 0;
  for (const Batch& batch : member.batches("held_out", 0, {.batch_size = batch_rows})) {
    right += static_cast<double>(network.forward(batch));
    rows += static_cast<double>(batch->num_rows());
  }
  if (rows == 0) throw troupe::InvalidData{"there are no held-out points"};
  return right / rows;
}

/// Points spread evenly over a square. Those within a circle of half its area have the label 1.
Batch make_up_points(const Batch& ids, const double& offset) {
  arrow::DoubleBuilder xs;
  arrow::DoubleBuilder ys;
  arrow::Int64Builder labels;
  for (const auto id : static_cast<const arrow::Int64Array&>(*ids->column(0))) {
    const double x = 4 * std::fmod(offset + static_cast<double>(id.value_or(0)) * 0.7548776662, 1) - 2;
    const double y = 4 * std::fmod(offset + static_cast<double>(id.value_or(0)) * 0.5698402910, 1) - 2;
    if (!xs.Append(x).ok() || !ys.Append(y).ok() || !labels.Append(x * x + y * y < 2.55 ? 1 : 0).ok())
      throw troupe::OutOfMemory{"no room for the points"};
  }
  return arrow::RecordBatch::Make(
      arrow::schema({{"x", arrow::float64()}, {"y", arrow::float64()}, {"label", arrow::int64()}}),
      ids->num_rows(), {*xs.Finish(), *ys.Finish(), *labels.Finish()});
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
