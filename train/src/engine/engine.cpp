#include "engine/engine.hpp"

#include <troupe/runtime/error.hpp>

#include "engine/distinct_rows.hpp"
#include "models/family.hpp"
#include "parallel/parts.hpp"
#include "parallel/tensor_parallel.hpp"
#include "zero/counting_device.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

// A GPU plans its multiplications for each number of rows, so passes are padded to few such numbers.
constexpr std::size_t gpu_row_multiple = 64;
// Rows of logits that exist at once. Each chunk reads and writes the whole head's gradient, which takes a GPU
// far longer, compared with its arithmetic.
constexpr std::size_t cpu_logit_rows = 512;
constexpr std::size_t gpu_logit_rows = 4096;

PassLimits checked(const PassLimits& limits, const ModelShape& shape) {
  if (limits.sequences == 0 || limits.length == 0 || limits.length > std::min(shape.context, limits.tokens)) {
    throw InvalidArgument{"an engine needs at least one sequence, of a length from 1 to the model's context"};
  }
  return limits;
}

Layout trained_or_frozen(Layout layout, bool trained) {
  for (Layer& layer : layout) {
    for (Parameter& parameter : layer) parameter.frozen = parameter.frozen || !trained;
  }
  return layout;
}

OptimizerOptions optimizer_options(const EngineOptions& options, const Mesh& mesh) {
  OptimizerOptions chosen = options.trained
                                ? options.optimizer
                                : OptimizerOptions{.zero_stage = 0, .precision = options.optimizer.precision};
  chosen.tensor_group = mesh.tensor;
  return chosen;
}

}  // namespace

Engine::Inputs::Inputs(nn::Graph& graph, const PassLimits& limits, std::size_t row_multiple)
    : tokens{graph.input(compute::DType::I32, graph.rows(compute::round_up(limits.tokens, row_multiple)))},
      positions{graph.input(compute::DType::I32, tokens.rows())},
      offsets{graph.shape_input(graph.rows(limits.sequences + 1))},
      output_rows{graph.input(compute::DType::I32, graph.rows(graph.most(tokens.rows())))},
      targets{graph.input(compute::DType::I32, output_rows.rows())} {}

Engine::Engine(const EngineOptions& options, compute::Device& device, const Mesh& mesh)
    : options_{options},
      device_{device},
      row_multiple_{options.on_gpu ? gpu_row_multiple : 1},
      model_{options.model,
             mesh.tensor != nullptr ? std::make_shared<TensorParallel>(*mesh.tensor) : nullptr},
      graph_{model_.model(), working_type(options.optimizer.precision)},
      inputs_{graph_, checked(options.limits, options.model.shape), row_multiple_},
      shared_rows_{shared_row_inputs()},
      program_{record_outputs(),
               device,
               {.training = options.trained,
                .recompute = options.recompute,
                .collective = &mesh.data,
                .replay = true}},
      optimizer_{trained_or_frozen(model_.model().layout(), options.trained),
                 optimizer_options(options, mesh), device, mesh.data} {}

MemoryNeed Engine::memory_per_rank(const EngineOptions& options, compute::WorldSize data_ranks,
                                   compute::WorldSize tensor_ranks) {
  CountingDevice device;
  CountingCollective data{data_ranks};
  CountingCollective tensor{tensor_ranks};
  const Engine counted{options, device, {data, tensor_ranks.value > 1 ? &tensor : nullptr}};
  return {device.bytes(compute::Memory::Device), device.bytes(compute::Memory::Host)};
}

std::optional<Engine::SharedRows> Engine::shared_row_inputs() {
  if (!options_.shares_prefixes) return std::nullopt;
  const auto distinct = inputs_.tokens.rows();
  return SharedRows{graph_.input(compute::DType::I32, distinct),
                    graph_.input(compute::DType::I32, graph_.rows(graph_.most(distinct)))};
}

nn::Value Engine::record_outputs() {
  const auto attend = [&](nn::Value qkv, const compute::Heads& heads, std::size_t window) {
    if (shared_rows_) qkv = nn::select_rows(qkv, shared_rows_->of_row);
    const nn::Value mixed = nn::attention(qkv, heads, inputs_.offsets, options_.limits.length, window);
    return shared_rows_ ? nn::select_rows(mixed, shared_rows_->firsts) : mixed;
  };
  if (options_.switches_adapter) graph_.scale_adapters(graph_.input(compute::DType::F32, graph_.rows(1)));
  nn::Value hidden =
      nn::select_rows(model_.hidden_states({inputs_.tokens, inputs_.positions, attend}), inputs_.output_rows);
  if (options_.model.scores) return nn::convert(nn::linear(hidden, {model_.head()}), compute::DType::F32);
  if (options_.temperature != 1)
    hidden = nn::scale_columns(hidden, graph_.constant({static_cast<float>(1 / options_.temperature)}));
  return nn::linear_cross_entropy(hidden, model_.head(), inputs_.targets,
                                  options_.on_gpu ? gpu_logit_rows : cpu_logit_rows);
}

void Engine::load(const ParameterSource& weights) {
  optimizer_.load(State::Weights, source_of_parts(model_.model(), weights));
}

std::size_t Engine::feed(const TokenBatch& batch, AdapterUse adapter) {
  if (const std::optional<nn::Value>& scale = graph_.adapter_scales()) {
    program_.feed(*scale, std::array{adapter == AdapterUse::On ? 1.0F : 0.0F});
  } else if (adapter == AdapterUse::Off) {
    throw InternalError{"this engine cannot leave its adapter out"};
  }
  const auto feed_padded = [&](nn::Value input, std::vector<std::int32_t>& numbers) {
    numbers.resize(compute::round_up(numbers.size(), row_multiple_), -1);
    program_.feed(input, numbers);
  };
  program_.feed(inputs_.offsets, batch.offsets);
  std::optional<DistinctRows> distinct;
  if (shared_rows_) {
    distinct.emplace(batch);
    indices_ = distinct->firsts;
    feed_padded(shared_rows_->firsts, indices_);
    indices_ = distinct->of_row;
    feed_padded(shared_rows_->of_row, indices_);
  }
  indices_ = batch.tokens;
  if (distinct) distinct->keep_firsts(indices_);
  feed_padded(inputs_.tokens, indices_);
  batch.list_positions(indices_);
  if (distinct) distinct->keep_firsts(indices_);
  feed_padded(inputs_.positions, indices_);

  indices_.clear();
  targets_.clear();
  for (std::size_t row = 0; row < batch.targets.size(); ++row) {
    if (batch.targets[row] < 0) continue;
    indices_.push_back(distinct ? distinct->of_row[row] : static_cast<std::int32_t>(row));
    targets_.push_back(batch.targets[row]);
  }
  const std::size_t outputs = indices_.size();
  feed_padded(inputs_.output_rows, indices_);
  feed_padded(inputs_.targets, targets_);
  return outputs;
}

StepResult Engine::train(std::span<const TokenBatch> passes, const Step& step) {
  const auto targets = static_cast<double>(std::max<std::size_t>(step.targets, 1));
  optimizer_.begin_step(step.number);
  for (const TokenBatch& batch : passes) {
    optimizer_.begin_pass(&batch == &passes.back());
    feed(batch);
    device_.run(compute::Sum{program_.train(optimizer_, static_cast<float>(1 / targets)), optimizer_.sums()});
  }
  const Update update = optimizer_.update(step.number, step.learning_rate);
  return {update.sums[0] / targets, update.gradient_norm};
}

double Engine::summed_loss(std::span<const TokenBatch> passes) {
  for (const TokenBatch& batch : passes) {
    feed(batch);
    device_.run(compute::Sum{program_.forward(optimizer_), optimizer_.sums()});
  }
  return optimizer_.collect_sums()[0];
}

std::span<const float> Engine::outputs(const TokenBatch& batch, AdapterUse adapter) {
  const std::size_t count = feed(batch, adapter);
  gradients_.assign(program_.forward(optimizer_).size(), 0);
  const std::span<const float> results = program_.read_output().first(count);
  outputs_.assign(results.begin(), results.end());
  // A cross-entropy is minus a log-probability.
  if (!options_.model.scores) std::ranges::transform(outputs_, outputs_.begin(), std::negate{});
  return outputs_;
}

double Engine::train(std::span<const TokenBatch> passes, const Step& step,
                     const LossGradients& loss_gradients) {
  optimizer_.begin_step(step.number);
  for (std::size_t pass = 0; pass < passes.size(); ++pass) {
    optimizer_.begin_pass(pass + 1 == passes.size());
    const std::span<const float> results = outputs(passes[pass]);
    loss_gradients(pass, results, std::span{gradients_}.first(results.size()));
    if (!options_.model.scores) std::ranges::transform(gradients_, gradients_.begin(), std::negate{});
    program_.backward(optimizer_, gradients_);
  }
  return optimizer_.update(step.number, step.learning_rate).gradient_norm;
}

}  // namespace troupe::train
