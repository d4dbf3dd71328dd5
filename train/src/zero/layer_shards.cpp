#include "zero/layer_shards.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>

namespace troupe::train {

using compute::BFloat16;
using compute::DType;
using compute::Stream;
using compute::Tensor;

LayerShards::LayerShards(const Layout& layout, std::size_t stage, compute::Device& device,
                         compute::Collective& collective)
    : device_{device}, collective_{collective}, stage_{stage}, kernels_queued_{device.make_event()} {
  flats_.reserve(layout.size());
  for (const Layer& layer : layout) flats_.emplace_back(layer, collective.world());
}

std::array<Tensor, LayerShards::slots> LayerShards::take_slots(Arena& arena, DType type) const {
  std::array<std::size_t, slots> sizes{};
  for (std::size_t layer = 0; layer < layers(); ++layer) {
    std::size_t& size = sizes.at(slot_of(layer));
    size = std::max(size, flat(layer).size());
  }
  std::array<Tensor, slots> tensors;
  std::ranges::transform(sizes, tensors.begin(), [&](std::size_t size) { return arena.take(type, 1, size); });
  return tensors;
}

void LayerShards::require_free_slot(std::size_t layer) const {
  if (is_slot_held(layer)) throw InvalidArgument{"a model must hold one layer at a time, apart from layer 0"};
}

void LayerShards::make_kernels_wait_for(const CollectiveHandle& handle) const {
  device_.wait(Stream::Compute, handle.event);
  collective_.finish(handle.ticket);
}

void LayerShards::wait_for_kernels() const {
  device_.record(Stream::Compute, kernels_queued_);
  collective_.synchronize(kernels_queued_);
}

void LayerShards::upload(std::span<float> values, const Tensor& target) const {
  std::vector<BFloat16> bf16(target.type == DType::BF16 ? values.size() : 0);
  std::ranges::transform(values.first(bf16.size()), bf16.begin(),
                         [](float value) { return BFloat16::from(value); });
  void* host = bf16.empty() ? static_cast<void*>(values.data()) : bf16.data();
  device_.copy(Stream::Compute, {host, target.type, 1, values.size()}, target);
  wait_for_kernels();
}

void LayerShards::download(const Tensor& source, std::span<float> values) const {
  std::vector<BFloat16> bf16(source.type == DType::BF16 ? values.size() : 0);
  void* host = bf16.empty() ? static_cast<void*>(values.data()) : bf16.data();
  device_.copy(Stream::Compute, source, {host, source.type, 1, values.size()});
  wait_for_kernels();
  std::ranges::transform(bf16, values.begin(), [](BFloat16 value) { return value.value(); });
}

}  // namespace troupe::train
