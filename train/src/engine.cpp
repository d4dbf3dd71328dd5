#include "engine.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <cmath>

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

}  // namespace

Engine::Engine(const EngineOptions& options, compute::Device& device, compute::Collective& collective)
    : options_{options},
      device_{device},
      collective_{collective},
      layout_{model_layout(options.model)},
      arena_{device},
      parameters_{layout_, options.zero_stage, working_type(options.precision), arena_, collective},
      trunk_{options.model, trunk_options(options), arena_},
      head_{options.model, trunk_options(options), arena_},
      positions_{arena_.take(DType::I32, sequences_per_pass(options), options.sequence_length)},
      inputs_{arena_.take(DType::I32, options.most_sequences, options.sequence_length)},
      targets_{arena_.take(DType::I32, inputs_.rows, inputs_.cols)},
      host_inputs_{arena_.take(DType::I32, inputs_.rows, inputs_.cols, Memory::Host)},
      host_targets_{arena_.take(DType::I32, inputs_.rows, inputs_.cols, Memory::Host)},
      totals_{arena_.take(DType::F32, 1, 2)},
      host_totals_{arena_.take(DType::F32, 1, 2, Memory::Host)},
      ordering_{device.make_event()},
      totals_ready_{device.make_event()} {
  if (inputs_.size() == 0 || options.sequence_length > options.model.context) {
    throw InvalidArgument{"an engine needs at least one sequence, of a length from 1 to the model's context"};
  }
  const Tensor staged = host_inputs_.slice(0, positions_.size());
  for (std::size_t i = 0; i < staged.size(); ++i) {
    staged.elements<std::int32_t>()[i] = static_cast<std::int32_t>(i % options.sequence_length);
  }
  device_.copy(Stream::Compute, staged, positions_);
  device_.record(Stream::Compute, ordering_);
  collective_.synchronize(ordering_);
}

Engine::~Engine() {
  try {
    for (const Stream stream : {Stream::Collective, Stream::Compute}) {
      device_.record(stream, ordering_);
      collective_.synchronize(ordering_);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nothing is left running to wait for.
  }
}

double Engine::bytes_per_rank(const EngineOptions& options, compute::WorldSize world) {
  const DType type = working_type(options.precision);
  const auto length = static_cast<double>(options.sequence_length);
  const auto head_bytes =
      static_cast<double>((options.model.vocabulary + options.model.width) * size_of(type));
  return ShardedParameters::bytes_per_rank(model_layout(options.model), options.zero_stage, type, world) +
         Trunk::bytes(options.model, trunk_options(options)) +
         static_cast<double>(sequences_per_pass(options)) * length * head_bytes +
         static_cast<double>(options.most_sequences) * length * 4 * sizeof(std::int32_t);
}

std::size_t Engine::upload(const Batch& batch) {
  const std::size_t count = batch.inputs.size();
  if (batch.targets.size() != count || count % inputs_.cols != 0 || count > inputs_.size()) {
    throw InvalidArgument{"a batch must hold at most " + std::to_string(inputs_.rows) + " sequences of " +
                          std::to_string(inputs_.cols) + " inputs and as many targets"};
  }
  // The last batch is done with: its totals, which the host waited for, came after all its passes.
  std::ranges::copy(batch.inputs, host_inputs_.elements<std::int32_t>().begin());
  std::ranges::copy(batch.targets, host_targets_.elements<std::int32_t>().begin());
  device_.copy(Stream::Transfer, host_inputs_.slice(0, count), inputs_.slice(0, count));
  device_.copy(Stream::Transfer, host_targets_.slice(0, count), targets_.slice(0, count));
  device_.record(Stream::Transfer, ordering_);
  device_.wait(Stream::Compute, ordering_);
  device_.run(compute::Zero{totals_});
  return count / inputs_.cols;
}

template <class Body>
void Engine::for_each_pass(std::size_t sequences, const Body& body) {
  const std::size_t per_pass = positions_.rows;
  for (std::size_t start = 0; start < inputs_.rows; start += per_pass) {
    const std::size_t first = std::min(start, sequences);
    const std::size_t count = std::min(per_pass, sequences - first);
    body(TrunkInput{inputs_.slice_rows(first, count), positions_.slice_rows(0, count)},
         targets_.slice_rows(first, count), start + per_pass >= inputs_.rows);
  }
}

void Engine::sum_totals_over_ranks() {
  device_.record(Stream::Compute, ordering_);
  device_.wait(Stream::Collective, ordering_);
  collective_.all_reduce(totals_);
  device_.copy(Stream::Collective, totals_, host_totals_);
  device_.record(Stream::Collective, totals_ready_);
  device_.wait(Stream::Compute, totals_ready_);
}

StepResult Engine::train(const Batch& batch, const Step& step) {
  const std::size_t sequences = upload(batch);
  const auto target_count = static_cast<double>(std::max<std::size_t>(step.targets, 1));
  parameters_.begin_step();
  for_each_pass(sequences, [&](const TrunkInput& input, const Tensor& targets, bool last) {
    parameters_.begin_pass(last);
    const Tensor hidden = trunk_.forward(parameters_, input);
    const Tensor d_hidden =
        head_.learn(parameters_, hidden, targets, totals_.slice(0, 1), static_cast<float>(1 / target_count));
    trunk_.backward(parameters_, input, d_hidden);
  });
  parameters_.add_squared_norm(totals_.slice(1, 1));
  sum_totals_over_ranks();

  const OptimizerConfig& optimizer = options_.optimizer;
  parameters_.update({.squared_norm = totals_.slice(1, 1),
                      .step = step.number,
                      .learning_rate = step.learning_rate,
                      .beta1 = optimizer.beta1,
                      .beta2 = optimizer.beta2,
                      .epsilon = optimizer.epsilon,
                      .weight_decay = optimizer.weight_decay,
                      .clip_norm = optimizer.clip_norm});
  collective_.synchronize(totals_ready_);
  const auto totals = host_totals_.elements<const float>();
  return {totals[0] / target_count, std::sqrt(static_cast<double>(totals[1]))};
}

double Engine::summed_loss(const Batch& batch) {
  for_each_pass(upload(batch), [&](const TrunkInput& input, const Tensor& targets, bool /*last*/) {
    head_.add_losses(parameters_, trunk_.forward(parameters_, input), targets, totals_.slice(0, 1));
  });
  sum_totals_over_ranks();
  collective_.synchronize(totals_ready_);
  return host_totals_.elements<const float>()[0];
}

}  // namespace troupe::train
