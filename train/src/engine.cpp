#include "engine.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <utility>

namespace troupe::train {

using compute::DType;
using compute::Memory;
using compute::Stream;
using compute::Tensor;

namespace {

std::size_t sequences_per_pass(const EngineOptions& options) {
  return options.micro_batch == 0 ? options.most_sequences
                                  : std::min(options.micro_batch, options.most_sequences);
}

TrunkOptions trunk_options(const EngineOptions& options) {
  return {.type = working_type(options.precision),
          .most_tokens = sequences_per_pass(options) * options.sequence_length,
          .recompute = options.recompute};
}

OptimizerOptions optimizer_options(const EngineOptions& options) {
  return {options.optimizer, options.zero_stage, options.precision};
}

}  // namespace

Engine::Engine(const EngineOptions& options, compute::Device& device, compute::Collective& collective)
    : options_{options},
      device_{device},
      arena_{device},
      optimizer_{model_layout(options.model), optimizer_options(options), device, collective},
      trunk_{options.model, trunk_options(options), arena_},
      head_{options.model, trunk_options(options), arena_},
      positions_{arena_.take(DType::I32, sequences_per_pass(options), options.sequence_length)},
      inputs_{arena_.take(DType::I32, options.most_sequences, options.sequence_length)},
      targets_{arena_.take(DType::I32, inputs_.rows, inputs_.cols)},
      host_inputs_{arena_.take(DType::I32, inputs_.rows, inputs_.cols, Memory::Host)},
      host_targets_{arena_.take(DType::I32, inputs_.rows, inputs_.cols, Memory::Host)},
      host_positions_{arena_.take(DType::I32, positions_.rows, positions_.cols, Memory::Host)},
      uploaded_{device.make_event()} {
  if (inputs_.size() == 0 || options.sequence_length > options.model.context) {
    throw InvalidArgument{"an engine needs at least one sequence, of a length from 1 to the model's context"};
  }
}

double Engine::bytes_per_rank(const EngineOptions& options, compute::WorldSize world) {
  const DType type = working_type(options.precision);
  const auto length = static_cast<double>(options.sequence_length);
  const auto head_bytes =
      static_cast<double>((options.model.vocabulary + options.model.width) * size_of(type));
  return ShardedOptimizer::bytes_per_rank(model_layout(options.model), optimizer_options(options), world) +
         Trunk::bytes(options.model, trunk_options(options)) +
         static_cast<double>(sequences_per_pass(options)) * length * head_bytes +
         static_cast<double>(options.most_sequences) * length * 4 * sizeof(std::int32_t);
}

std::size_t Engine::upload(const Batch& batch) {
  const std::size_t count = batch.inputs.size();
  const std::size_t length = batch.length == 0 ? inputs_.cols : batch.length;
  if (batch.targets.size() != count || length > inputs_.cols || count % length != 0 ||
      count / length > inputs_.rows) {
    throw InvalidArgument{"a batch must hold at most " + std::to_string(inputs_.rows) + " sequences of " +
                          std::to_string(inputs_.cols) + " inputs and as many targets"};
  }
  // The last batch is done with: its sums, which the host waited for, came after all its passes.
  std::ranges::copy(batch.inputs, host_inputs_.elements<std::int32_t>().begin());
  std::ranges::copy(batch.targets, host_targets_.elements<std::int32_t>().begin());
  device_.copy(Stream::Transfer, host_inputs_.slice(0, count), inputs_.slice(0, count));
  device_.copy(Stream::Transfer, host_targets_.slice(0, count), targets_.slice(0, count));
  if (std::exchange(length_, length) != length) {
    const auto positions = host_positions_.elements<std::int32_t>();
    for (std::size_t i = 0; i < positions.size(); ++i) positions[i] = static_cast<std::int32_t>(i % length);
    device_.copy(Stream::Transfer, host_positions_, positions_);
  }
  device_.record(Stream::Transfer, uploaded_);
  device_.wait(Stream::Compute, uploaded_);
  return count / length;
}

template <class Body>
void Engine::for_each_pass(std::size_t sequences, const Body& body) {
  const std::size_t per_pass = positions_.rows;
  const Tensor inputs = inputs_.view(sequences, length_);
  const Tensor targets = targets_.view(sequences, length_);
  const std::size_t end = std::max(inputs_.rows, options_.passes * per_pass);
  for (std::size_t start = 0; start < end; start += per_pass) {
    const std::size_t first = std::min(start, sequences);
    const std::size_t count = std::min(per_pass, sequences - first);
    body(TrunkInput{inputs.slice_rows(first, count), positions_.view(count, length_)},
         targets.slice_rows(first, count), start + per_pass >= end);
  }
}

StepResult Engine::train(const Batch& batch, const Step& step) {
  const std::size_t sequences = upload(batch);
  const auto target_count = static_cast<double>(std::max<std::size_t>(step.targets, 1));
  optimizer_.begin_step();
  for_each_pass(sequences, [&](const TrunkInput& input, const Tensor& targets, bool last) {
    optimizer_.begin_pass(last);
    const Tensor hidden = trunk_.forward(optimizer_, input);
    const Tensor d_hidden =
        head_.learn(optimizer_, hidden, targets, optimizer_.sums(), static_cast<float>(1 / target_count));
    trunk_.backward(optimizer_, input, d_hidden);
  });
  const Update update = optimizer_.update(step.number, step.learning_rate);
  return {update.sums[0] / target_count, update.gradient_norm};
}

double Engine::summed_loss(const Batch& batch) {
  for_each_pass(upload(batch), [&](const TrunkInput& input, const Tensor& targets, bool /*last*/) {
    head_.add_losses(optimizer_, trunk_.forward(optimizer_, input), targets, optimizer_.sums());
  });
  return optimizer_.collect_sums()[0];
}

}  // namespace troupe::train
