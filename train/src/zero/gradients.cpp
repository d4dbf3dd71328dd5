#include "zero/gradients.hpp"

#include <troupe/runtime/error.hpp>

namespace troupe::train {

ShardedGradients::ShardedGradients(const LayerShards& shards, GradientTypes types, Arena& arena)
    : shards_{shards},
      in_slots_{shards.stage() >= 2 || types.kept != compute::DType::F32},
      layers_(shards.layers()) {
  const auto room = in_slots_ ? shards.take_slots(arena, compute::DType::F32)
                              : std::array<compute::Tensor, LayerShards::slots>{};
  if (types.exchanged != compute::DType::F32 && shards.collective().world().value > 1) {
    const auto bf16 = shards.take_slots(arena, types.exchanged);
    for (std::size_t index = 0; index < slots_.size(); ++index) slots_.at(index).bf16 = bf16.at(index);
  }
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    LayerGradients& layer = layers_[index];
    const std::size_t size = shards.flat(index).size();
    layer.whole = in_slots_ ? room.at(LayerShards::slot_of(index)).slice(0, size)
                            : arena.take(compute::DType::F32, 1, size);
    layer.kept =
        in_slots_ ? arena.take(types.kept, 1, shards.kept_size(index)) : shards.kept_part(index, layer.whole);
    layer.reduced.event = shards.device().make_event();
  }
}

ShardedGradients::~ShardedGradients() {
  try {
    for (const LayerGradients& layer : layers_) shards_.collective().finish(layer.reduced.ticket);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a group that has failed runs nothing more.
  }
}

void ShardedGradients::begin_step(compute::RoundingNoise noise) {
  noise_ = noise;
  for (LayerGradients& layer : layers_) {
    layer.closed = false;
    layer.passes = 0;
    shards_.device().run(compute::Zero{in_slots_ ? layer.kept : layer.whole});
  }
}

void ShardedGradients::acquire(std::size_t layer) {
  Slot& slot = slots_.at(LayerShards::slot_of(layer));
  if (!in_slots_ || slot.filling == layer || whole(layer).size() == 0) return;
  if (slot.filling) {
    shards_.require_free_slot(layer);
    reduce(*slot.filling);
  }
  drain(slot);
  shards_.device().run(compute::Zero{whole(layer)});
  slot.filling = layer;
}

void ShardedGradients::finish(std::size_t layer, bool last_pass) {
  if (in_slots_ || last_pass) reduce(layer);
}

compute::Tensor ShardedGradients::exchanged(std::size_t layer) const {
  const compute::Tensor& bf16 = slots_.at(LayerShards::slot_of(layer)).bf16;
  return bf16.present() ? bf16.slice(0, whole(layer).size()) : whole(layer);
}

/// Does nothing if there is nothing new to sum.
void ShardedGradients::reduce(std::size_t layer) {
  LayerGradients& gradients = layers_.at(layer);
  Slot& slot = slots_.at(LayerShards::slot_of(layer));
  const bool has_new_gradients = in_slots_ ? slot.filling == layer : !gradients.closed;
  if (!has_new_gradients || gradients.whole.size() == 0) return;
  slot.filling.reset();
  gradients.closed = !in_slots_;

  const compute::Tensor terms = exchanged(layer);
  if (slot.bf16.present()) {
    drain(slot);
    shards_.device().run(compute::Convert{gradients.whole, terms});
  }
  compute::Collective& collective = shards_.collective();
  shards_.launch_collective(gradients.reduced, [&] {
    if (shards_.stage() == 0) {
      collective.all_reduce(terms);
    } else {
      collective.reduce_scatter(terms, collective.shard_of(terms));
    }
  });
  if (in_slots_ || slot.bf16.present()) slot.reducing = layer;
}

void ShardedGradients::drain(Slot& slot) {
  if (!slot.reducing) return;
  const std::size_t layer = *slot.reducing;
  LayerGradients& gradients = layers_[layer];
  const compute::Tensor sum = shards_.kept_part(layer, exchanged(layer));
  compute::Device& device = shards_.device();
  shards_.make_kernels_wait_for(gradients.reduced);
  if (!in_slots_) {
    device.run(compute::Convert{sum, gradients.kept});
  } else if (sum.type == compute::DType::F32 && gradients.kept.type == compute::DType::F32) {
    device.run(compute::Add{sum, gradients.kept});
  } else {
    const compute::RoundingNoise noise =
        noise_.for_number(layer).for_number(gradients.passes).from(shards_.kept_offset(layer));
    ++gradients.passes;
    device.run(compute::Accumulate{sum, gradients.kept, noise});
  }
  slot.reducing.reset();
}

void ShardedGradients::end_step() {
  for (std::size_t layer = layers_.size(); layer-- > 0;) reduce(layer);
  for (Slot& slot : slots_) drain(slot);
}

void ShardedGradients::await_sum(std::size_t layer) const {
  shards_.make_kernels_wait_for(layers_[layer].reduced);
}

void ShardedGradients::add_squared_norm(const compute::Tensor& total) const {
  // Last layer first, which is the order in which their sums arrive.
  for (std::size_t layer = layers_.size(); layer-- > 0;) {
    await_sum(layer);
    const compute::Tensor own =
        shards_.stage() == 0 ? shards_.collective().shard_of(kept(layer)) : kept(layer);
    if (own.type == compute::DType::F32) {
      shards_.device().run(compute::Sum{.input = own, .total = total, .squares = true});
    } else {
      shards_.device().run(compute::SumSquares{own, total});
    }
  }
}

}  // namespace troupe::train
