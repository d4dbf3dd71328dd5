#include "zero/sharded_parameters.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <utility>

namespace troupe::train {

using compute::DType;
using compute::Stream;
using compute::Tensor;

ShardedParameters::ShardedParameters(const Layout& layout, std::size_t stage, DType type, Arena& arena,
                                     compute::Collective& collective)
    : device_{arena.device()}, collective_{collective}, stage_{stage}, kernels_queued_{device_.make_event()} {
  std::array<std::size_t, 3> slot_sizes{};
  for (const Layer& layer : layout) {
    std::size_t& size = slot_sizes.at(slot_index(layers_.size()));
    layers_.push_back({.flat = FlatLayer{layer, collective.world()}});
    size = std::max(size, layers_.back().flat.size());
  }
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    if (stage >= 2) slots_.at(index).gradients = arena.take(DType::F32, 1, slot_sizes.at(index));
    if (stage >= 3) slots_.at(index).weights = arena.take(type, 1, slot_sizes.at(index));
  }
  for (std::size_t index = 0; index < layers_.size(); ++index)
    allocate(layers_[index], slot_of(index), type, arena);
}

ShardedParameters::~ShardedParameters() {
  try {
    for (const LayerState& layer : layers_) {
      collective_.finish(std::max(layer.gathered.ticket, layer.reduced.ticket));
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a group that has failed runs nothing more.
  }
}

void ShardedParameters::allocate(LayerState& layer, const Slot& slot, DType type, Arena& arena) {
  const std::size_t size = layer.flat.size();
  const std::size_t kept_size = stage_ == 0 ? size : layer.flat.shard_size();
  layer.kept_offset = stage_ == 0 ? 0 : collective_.rank().value * kept_size;
  const auto take_kept = [&](DType kept_type) { return arena.take(kept_type, 1, kept_size); };
  const auto kept_part = [&](const Tensor& whole) { return whole.slice(layer.kept_offset, kept_size); };

  layer.weights = stage_ >= 3 ? slot.weights.slice(0, size) : arena.take(type, 1, size);
  layer.gradients = stage_ >= 2 ? slot.gradients.slice(0, size) : arena.take(DType::F32, 1, size);
  layer.kept_weights = stage_ >= 3 ? take_kept(type) : kept_part(layer.weights);
  layer.kept = {type == DType::F32 ? layer.kept_weights : take_kept(DType::F32), take_kept(DType::F32),
                take_kept(DType::F32), stage_ >= 2 ? take_kept(DType::F32) : kept_part(layer.gradients)};
  layer.views = {layer.flat.views(layer.weights), layer.flat.views(layer.gradients)};
  layer.gathered.event = device_.make_event();
  layer.reduced.event = device_.make_event();
  device_.run(compute::Zero{layer.of(State::FirstMoment)});
  device_.run(compute::Zero{layer.of(State::SecondMoment)});
}

double ShardedParameters::bytes_per_rank(const Layout& layout, std::size_t stage, DType type,
                                         compute::WorldSize world) {
  double whole = 0;
  std::array<double, 3> slots{};
  for (std::size_t index = 0; index < layout.size(); ++index) {
    const auto size = static_cast<double>(FlatLayer{layout[index], world}.size());
    whole += size;
    slots.at(slot_index(index)) = std::max(slots.at(slot_index(index)), size);
  }
  const double shard = whole / static_cast<double>(world.value);
  const double shard_and_slots = shard + slots[0] + slots[1] + slots[2];
  const double optimizer_floats = type == DType::F32 ? 2 : 3;
  return 4 * optimizer_floats * (stage >= 1 ? shard : whole) + 4 * (stage >= 2 ? shard_and_slots : whole) +
         static_cast<double>(size_of(type)) * (stage >= 3 ? shard_and_slots : whole);
}

void ShardedParameters::wait_for_device() {
  device_.record(Stream::Compute, kernels_queued_);
  collective_.synchronize(kernels_queued_);
}

void ShardedParameters::hold_kernels_until(const Exchanged& end) {
  device_.wait(Stream::Compute, end.event);
  collective_.finish(end.ticket);
}

template <class Operation>
void ShardedParameters::exchange_after_kernels(Exchanged& end, const Operation& operation) {
  device_.record(Stream::Compute, kernels_queued_);
  device_.wait(Stream::Collective, kernels_queued_);
  end.ticket = collective_.run_next_behind();
  operation();
  device_.record(Stream::Collective, end.event);
}

void ShardedParameters::load(State state, const ParameterSource& source) {
  loaded_ = loaded_ || state == State::Weights;
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    LayerState& layer = layers_[index];
    const Tensor& target = layer.of(state);
    std::vector<float> values = layer.flat.gather(source, layer.kept_offset, target.size());
    hold_kernels_until(layer.gathered);
    device_.copy(Stream::Compute, {values.data(), DType::F32, 1, values.size()}, target);
    wait_for_device();
    if (state != State::Weights) continue;
    if (layer.kept_weights.type != DType::F32) device_.run(compute::Convert{target, layer.kept_weights});
    publish_weights(index);
  }
}

void ShardedParameters::read(State state, const Parameter& parameter, std::size_t first,
                             std::span<float> values) {
  for (const LayerState& layer : layers_) {
    for (const Piece& piece : layer.flat.pieces(layer.kept_offset, layer.of(state).size())) {
      if (piece.parameter->name != parameter.name) continue;
      const Tensor kept = layer.of(state).slice(piece.offset - layer.kept_offset, piece.count);
      device_.copy(Stream::Compute, kept.slice(first - piece.first, values.size()),
                   {values.data(), DType::F32, 1, values.size()});
      wait_for_device();
      return;
    }
  }
  throw InvalidArgument{"this rank keeps no part of " + parameter.name};
}

std::vector<float> ShardedParameters::gather(State state, std::string_view name) {
  for (const LayerState& layer : layers_) {
    for (const Piece& piece : layer.flat.pieces(0, layer.flat.size())) {
      if (piece.parameter->name != name) continue;
      Tensor whole = layer.of(state);
      compute::Buffer room;
      if (stage_ >= 1) {
        room = device_.allocate(layer.flat.size() * sizeof(float), compute::Memory::Device);
        whole = room.tensor(DType::F32, 1, layer.flat.size());
        Exchanged end{.event = kernels_queued_};
        exchange_after_kernels(end, [&] { collective_.all_gather(layer.of(state), whole); });
        collective_.synchronize(end.event);
      }
      std::vector<float> values(piece.count);
      device_.copy(Stream::Compute, whole.slice(piece.offset, piece.count),
                   {values.data(), DType::F32, 1, values.size()});
      wait_for_device();
      return values;
    }
  }
  throw InvalidArgument{"the layout has no parameter \"" + std::string{name} + "\""};
}

void ShardedParameters::gather_weights(LayerState& layer) {
  exchange_after_kernels(layer.gathered, [&] { collective_.all_gather(layer.kept_weights, layer.weights); });
}

void ShardedParameters::publish_weights(std::size_t layer) {
  if (stage_ >= 3) {
    slot_of(layer).weights_of.reset();
  } else if (stage_ >= 1) {
    gather_weights(layers_[layer]);
  }
}

void ShardedParameters::fetch_weights(std::size_t layer) {
  Slot& slot = slot_of(layer);
  if (slot.weights_of == layer) return;
  if (slot.holders != 0) throw InvalidArgument{"a model must hold one layer at a time, apart from layer 0"};
  gather_weights(layers_[layer]);
  slot.weights_of = layer;
}

void ShardedParameters::drain_gradients(Slot& slot) {
  if (!slot.reducing) return;
  const LayerState& layer = layers_[*slot.gradients_of];
  hold_kernels_until(layer.reduced);
  device_.run(compute::Add{collective_.shard_of(layer.gradients), layer.of(State::Gradients)});
  slot.reducing = false;
  slot.gradients_of.reset();
}

const LayerTensors& ShardedParameters::acquire(std::size_t layer, Pass pass) {
  if (layer >= layers_.size()) throw InvalidArgument{"the layout has no layer " + std::to_string(layer)};
  if (!loaded_) throw InvalidArgument{"the optimizer has no weights yet; load or restore them first"};
  if (pass == Pass::Backward && (!in_step_ || layers_[layer].summed)) {
    throw InvalidArgument{"a backward pass must come after begin_step, and not after the step's last pass"};
  }
  Slot& slot = slot_of(layer);
  if (stage_ >= 3) {
    fetch_weights(layer);
    const std::size_t next = pass == Pass::Forward ? layer + 1 : layer - 1;
    // Layer 0 is held at both ends of a pass, so it does not tell what comes next.
    if (layer != 0 && next < layers_.size() && slot_of(next).holders == 0) fetch_weights(next);
  }
  hold_kernels_until(layers_[layer].gathered);
  if (stage_ >= 2 && pass == Pass::Backward) {
    if (const std::size_t earlier = slot.gradients_of.value_or(layer); earlier != layer) {
      if (slot.holders != 0)
        throw InvalidArgument{"a model must hold one layer at a time, apart from layer 0"};
      reduce_gradients(earlier);
    }
    drain_gradients(slot);
    if (!slot.gradients_of) device_.run(compute::Zero{layers_[layer].gradients});
    slot.gradients_of = layer;
  }
  ++slot.holders;
  return layers_[layer].views;
}

void ShardedParameters::begin_step() {
  if (in_step_) throw InvalidArgument{"begin_step was called twice with no update between"};
  in_step_ = true;
  last_pass_ = false;
  for (LayerState& layer : layers_) {
    layer.summed = false;
    device_.run(compute::Zero{stage_ >= 2 ? layer.of(State::Gradients) : layer.gradients});
  }
}

void ShardedParameters::finish_gradients(std::size_t layer) {
  if (stage_ >= 2 || last_pass_) reduce_gradients(layer);
}

/// Does nothing if there is nothing new to sum.
void ShardedParameters::reduce_gradients(std::size_t layer) {
  LayerState& state = layers_.at(layer);
  Slot& slot = slot_of(layer);
  if (stage_ < 2 ? state.summed : slot.reducing || slot.gradients_of != layer) return;
  exchange_after_kernels(state.reduced, [&] {
    if (stage_ == 0) {
      collective_.all_reduce(state.gradients);
    } else {
      collective_.reduce_scatter(state.gradients, collective_.shard_of(state.gradients));
    }
  });
  (stage_ < 2 ? state.summed : slot.reducing) = true;
}

void ShardedParameters::add_squared_norm(const Tensor& total) {
  if (!std::exchange(in_step_, false)) throw InvalidArgument{"an update must come after begin_step"};
  for (std::size_t index = layers_.size(); index-- > 0;) reduce_gradients(index);
  for (Slot& slot : slots_) drain_gradients(slot);
  // Last layer first, which is the order in which their reductions finish.
  for (std::size_t index = layers_.size(); index-- > 0;) {
    const Tensor& kept = layers_[index].of(State::Gradients);
    hold_kernels_until(layers_[index].reduced);
    device_.run(compute::Sum{
        .input = stage_ == 0 ? collective_.shard_of(kept) : kept, .total = total, .squares = true});
  }
}

void ShardedParameters::update(const compute::AdamW& step) {
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    const LayerState& layer = layers_[index];
    const auto update_part = [&](std::size_t first, std::size_t count, double weight_decay) {
      if (count == 0) return;
      compute::AdamW kernel = step;
      kernel.weights = layer.of(State::Weights).slice(first, count);
      kernel.gradients = layer.of(State::Gradients).slice(first, count);
      kernel.first_moment = layer.of(State::FirstMoment).slice(first, count);
      kernel.second_moment = layer.of(State::SecondMoment).slice(first, count);
      if (layer.kept_weights.type != DType::F32) kernel.rounded = layer.kept_weights.slice(first, count);
      kernel.weight_decay = weight_decay;
      device_.run(kernel);
    };
    const std::size_t size = layer.kept_weights.size();
    const std::size_t decayed =
        std::clamp(layer.flat.decayed_size(), layer.kept_offset, layer.kept_offset + size) -
        layer.kept_offset;
    update_part(0, decayed, step.weight_decay);
    update_part(decayed, size - decayed, 0);
    publish_weights(index);
  }
}

}  // namespace troupe::train
