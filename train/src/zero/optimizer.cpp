#include <troupe/runtime/error.hpp>
#include <troupe/train/optimizer.hpp>

#include "zero/sharded_parameters.hpp"

#include <cmath>
#include <set>

namespace troupe::train {
namespace {

compute::DType weight_type(const OptimizerOptions& options) {
  return options.precision == Precision::Bf16 ? compute::DType::BF16 : compute::DType::F32;
}

Layout checked_layout(Layout layout) {
  if (layout.empty()) throw InvalidArgument{"the layout has no layer"};
  std::set<std::string> names;
  for (const Layer& layer : layout) {
    if (layer.empty()) throw InvalidArgument{"the layout has a layer with no parameter"};
    for (const Parameter& parameter : layer) {
      const std::string named = "the parameter \"" + parameter.name + "\" ";
      if (!names.insert(parameter.name).second) throw InvalidArgument{named + "is in the layout twice"};
      if (parameter.size() == 0) throw InvalidArgument{named + "has no elements"};
      if (parameter.kind == Parameter::Kind::Vector && parameter.rows != 1) {
        throw InvalidArgument{named + "has several rows, so its `kind` must be Matrix"};
      }
    }
  }
  return layout;
}

std::size_t checked_stage(std::size_t stage) {
  if (stage <= 3) return stage;
  throw InvalidArgument{"`zero_stage` is " + std::to_string(stage) + "; it must be from 0 to 3"};
}

}  // namespace

struct ShardedOptimizer::Parts {
  Parts(Layout given, const OptimizerOptions& options, compute::Device& owner, compute::Collective& group)
      : layout{checked_layout(std::move(given))},
        adamw{options.adamw},
        device{owner},
        collective{group},
        arena{owner},
        parameters{layout, checked_stage(options.zero_stage), weight_type(options), arena, group},
        totals{arena.take(compute::DType::F32, 1, options.sums + 1)},
        host_totals{arena.take(compute::DType::F32, 1, totals.size(), compute::Memory::Host)},
        ordering{owner.make_event()},
        totals_ready{owner.make_event()} {
    device.run(compute::Zero{totals});
  }

  [[nodiscard]] std::size_t sums() const { return totals.size() - 1; }

  void exchange_totals() const {
    device.record(compute::Stream::Compute, ordering);
    device.wait(compute::Stream::Collective, ordering);
    collective.all_reduce(totals);
    device.copy(compute::Stream::Collective, totals, host_totals);
    device.record(compute::Stream::Collective, totals_ready);
    device.wait(compute::Stream::Compute, totals_ready);
  }

  [[nodiscard]] std::span<const float> take_totals() const {
    device.run(compute::Zero{totals});
    collective.synchronize(totals_ready);
    return host_totals.elements<const float>();
  }

  Layout layout;
  OptimizerConfig adamw;
  compute::Device& device;
  compute::Collective& collective;
  Arena arena;
  ShardedParameters parameters;
  compute::Tensor totals;  ///< The sums, then the gradients' squared norm.
  compute::Tensor host_totals;
  compute::Event ordering;
  compute::Event totals_ready;
};

ShardedOptimizer::ShardedOptimizer(Layout layout, const OptimizerOptions& options, compute::Device& device,
                                   compute::Collective& collective)
    : parts_{std::make_unique<Parts>(std::move(layout), options, device, collective)} {}

ShardedOptimizer::~ShardedOptimizer() {
  try {
    for (const compute::Stream stream : {compute::Stream::Collective, compute::Stream::Compute}) {
      device().record(stream, parts_->ordering);
      collective().synchronize(parts_->ordering);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nothing is left running to wait for.
  }
}

double ShardedOptimizer::bytes_per_rank(const Layout& layout, const OptimizerOptions& options,
                                        compute::WorldSize world) {
  return ShardedParameters::bytes_per_rank(layout, options.zero_stage, weight_type(options), world);
}

const Layout& ShardedOptimizer::layout() const { return parts_->layout; }
compute::Device& ShardedOptimizer::device() const { return parts_->device; }
compute::Collective& ShardedOptimizer::collective() const { return parts_->collective; }
compute::Tensor ShardedOptimizer::sums() const { return parts_->totals.slice(0, parts_->sums()); }

void ShardedOptimizer::load(State state, const ParameterSource& source) {
  parts_->parameters.load(state, source);
}

std::vector<float> ShardedOptimizer::gather(State state, std::string_view name) {
  return parts_->parameters.gather(state, name);
}

void ShardedOptimizer::read(State state, const Parameter& parameter, std::size_t first,
                            std::span<float> values) {
  parts_->parameters.read(state, parameter, first, values);
}

void ShardedOptimizer::begin_step() { parts_->parameters.begin_step(); }
void ShardedOptimizer::begin_pass(bool last) { parts_->parameters.begin_pass(last); }
void ShardedOptimizer::finish_gradients(std::size_t layer) { parts_->parameters.finish_gradients(layer); }
void ShardedOptimizer::release(std::size_t layer) noexcept { parts_->parameters.release(layer); }

const LayerTensors& ShardedOptimizer::acquire(std::size_t layer, Pass pass) {
  return parts_->parameters.acquire(layer, pass);
}

Update ShardedOptimizer::update(std::uint64_t step, double learning_rate) {
  if (step == 0) throw InvalidArgument{"an optimizer's steps count from 1"};
  const compute::Tensor squared_norm = parts_->totals.slice(parts_->sums(), 1);
  const OptimizerConfig& adamw = parts_->adamw;
  parts_->parameters.add_squared_norm(squared_norm);
  parts_->exchange_totals();
  parts_->parameters.update({.squared_norm = squared_norm,
                             .step = step,
                             .learning_rate = learning_rate,
                             .beta1 = adamw.beta1,
                             .beta2 = adamw.beta2,
                             .epsilon = adamw.epsilon,
                             .weight_decay = adamw.weight_decay,
                             .clip_norm = adamw.clip_norm});
  const std::span<const float> totals = parts_->take_totals();
  return {std::sqrt(static_cast<double>(totals.back())), totals.first(parts_->sums())};
}

std::span<const float> ShardedOptimizer::collect_sums() {
  parts_->exchange_totals();
  return parts_->take_totals().first(parts_->sums());
}

}  // namespace troupe::train
