#include "zero/weights.hpp"

#include <troupe/runtime/error.hpp>

namespace troupe::train {

ShardedWeights::ShardedWeights(const LayerShards& shards, compute::DType type, Arena& arena)
    : shards_{shards}, layers_(shards.layers()) {
  const bool sharded = shards.stage() >= 3;
  const auto slots =
      sharded ? shards.take_slots(arena, type) : std::array<compute::Tensor, LayerShards::slots>{};
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    LayerWeights& layer = layers_[index];
    const std::size_t size = shards.flat(index).size();
    layer.whole = sharded ? slots.at(LayerShards::slot_of(index)).slice(0, size) : arena.take(type, 1, size);
    layer.kept =
        sharded ? arena.take(type, 1, shards.kept_size(index)) : shards.kept_part(index, layer.whole);
    layer.gathered.event = shards.device().make_event();
  }
}

ShardedWeights::~ShardedWeights() {
  try {
    for (const LayerWeights& layer : layers_) shards_.collective().finish(layer.gathered.ticket);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a group that has failed runs nothing more.
  }
}

void ShardedWeights::gather(std::size_t layer) {
  LayerWeights& weights = layers_[layer];
  if (weights.whole.size() == 0) return;
  shards_.launch_collective(weights.gathered,
                            [&] { shards_.collective().all_gather(weights.kept, weights.whole); });
}

void ShardedWeights::publish(std::size_t layer) {
  if (shards_.stage() >= 3) {
    in_slot_.at(LayerShards::slot_of(layer)).reset();
  } else if (shards_.stage() >= 1) {
    gather(layer);
  }
}

void ShardedWeights::fetch(std::size_t layer) {
  std::optional<std::size_t>& present = in_slot_.at(LayerShards::slot_of(layer));
  if (present == layer) return;
  shards_.require_free_slot(layer);
  gather(layer);
  present = layer;
}

void ShardedWeights::acquire(std::size_t layer, Pass pass) {
  if (shards_.stage() >= 3) {
    fetch(layer);
    const std::size_t next = pass == Pass::Forward ? layer + 1 : layer - 1;
    // Layer 0 is held at both ends of a pass, so it does not tell what comes next.
    if (layer != 0 && next < layers_.size() && !shards_.is_slot_held(next)) fetch(next);
  }
  await_all_gather(layer);
}

}  // namespace troupe::train
