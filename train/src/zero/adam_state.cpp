#include "zero/adam_state.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

/// In elements: enough to copy at the full speed of the bus.
constexpr std::size_t offload_chunk = std::size_t{4} << 20U;

}  // namespace

AdamState::Tensors AdamState::Tensors::slice(std::size_t first, std::size_t count) const {
  return {master.present() ? master.slice(first, count) : master, first_moment.slice(first, count),
          second_moment.slice(first, count)};
}

AdamState::AdamState(const LayerShards& shards, const AdamStateOptions& options, Arena& arena)
    : shards_{shards}, options_{options} {
  compute::Device& device = shards.device();
  std::size_t largest = 1;
  layers_.reserve(shards.layers());
  for (std::size_t layer = 0; layer < shards.layers(); ++layer) {
    largest = std::max(largest, shards.kept_size(layer));
    layers_.push_back(take(arena, shards.kept_size(layer),
                           options.offload ? compute::Memory::Host : compute::Memory::Device));
    if (options.offload) continue;
    device.run(compute::Zero{layers_.back().first_moment});
    device.run(compute::Zero{layers_.back().second_moment});
  }
  if (!options.offload) return;

  chunk_size_ = std::min(offload_chunk, largest);
  chunks_.resize(3);
  for (Chunk& chunk : chunks_)
    chunk = {take(arena, chunk_size_, compute::Memory::Device), device.make_event(), device.make_event(),
             device.make_event()};
  // No kernel can write to host memory, so its zeros are copied there.
  const compute::Tensor& zeros = chunks_.front().buffers.first_moment;
  device.run(compute::Zero{zeros});
  for (const Tensors& layer : layers_) {
    for (std::size_t first = 0; first < layer.first_moment.size(); first += chunk_size_) {
      const Tensors part = layer.slice(first, std::min(chunk_size_, layer.first_moment.size() - first));
      for (const compute::Tensor& moment : {part.first_moment, part.second_moment})
        device.copy(compute::Stream::Compute, zeros.slice(0, moment.size()), moment);
    }
  }
}

AdamState::Tensors AdamState::take(Arena& arena, std::size_t size, compute::Memory memory) const {
  return {options_.master_weights ? arena.take(compute::DType::F32, 1, size, memory) : compute::Tensor{},
          arena.take(options_.moments, 1, size, memory), arena.take(options_.moments, 1, size, memory)};
}

void AdamState::await_offload() const {
  for (const Chunk& chunk : chunks_) shards_.device().wait(compute::Stream::Compute, chunk.returned);
}

void AdamState::run_adamw(compute::AdamW step, const Tensors& state, compute::RoundingNoise noise) const {
  step.first_moment = state.first_moment;
  step.second_moment = state.second_moment;
  if (state.master.present()) step.rounded = std::exchange(step.weights, state.master);
  if (options_.moments == compute::DType::F32) {
    shards_.device().run(step);
  } else {
    shards_.device().run(compute::MixedAdamW{step, noise});
  }
}

// The copies to and from the host use two streams, so that both directions of the bus are busy. A chunk uses
// the same device buffers in every update. So its upload waits for its previous download. The first update
// comes after the weights were loaded, which waited for the zeros.
void AdamState::run_adamw_from_host(const compute::AdamW& step, const Tensors& state,
                                    compute::RoundingNoise noise) {
  constexpr auto to_device = compute::Stream::Transfer;
  constexpr auto to_host = compute::Stream::Collective;
  compute::Device& device = shards_.device();
  const Chunk& chunk = chunks_[next_chunk_++ % chunks_.size()];
  const Tensors on_device = chunk.buffers.slice(0, step.weights.size());
  const auto copy = [&](compute::Stream stream, const Tensors& from, const Tensors& to) {
    for (std::size_t index = 0; index < from.all().size(); ++index)
      device.copy(stream, from.all().at(index), to.all().at(index));
  };

  device.wait(to_device, chunk.returned);
  copy(to_device, state, on_device);
  device.record(to_device, chunk.arrived);

  device.wait(compute::Stream::Compute, chunk.arrived);
  run_adamw(step, on_device, noise);
  device.record(compute::Stream::Compute, chunk.updated);

  device.wait(to_host, chunk.updated);
  copy(to_host, on_device, state);
  device.record(to_host, chunk.returned);
}

void AdamState::update(std::size_t layer, const compute::AdamW& step, compute::RoundingNoise noise) {
  const std::size_t size = shards_.kept_size(layer);
  const std::size_t offset = shards_.kept_offset(layer);
  const std::size_t decayed = std::clamp(shards_.flat(layer).decayed_size(), offset, offset + size) - offset;
  for (std::size_t first = 0; first < size;) {
    const std::size_t count = std::min(chunk_size_, (first < decayed ? decayed : size) - first);
    compute::AdamW part = step;
    part.weights = step.weights.slice(first, count);
    part.gradients = step.gradients.slice(first, count);
    if (first >= decayed) part.weight_decay = 0;
    if (options_.offload) {
      run_adamw_from_host(part, layers_[layer].slice(first, count), noise.from(offset + first));
    } else {
      run_adamw(part, layers_[layer].slice(first, count), noise.from(offset + first));
    }
    first += count;
  }
}

}  // namespace troupe::train
