#include "caller/data_locality.hpp"

#include <algorithm>
#include <map>

namespace troupe::detail {
namespace {

template <class Place>
Place with_most(const std::map<Place, std::uint64_t>& bytes) {
  return std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace

std::optional<DataPlace> data_place_of(const CallSpec& spec) {
  std::map<NodeId, std::uint64_t> bytes;
  std::map<NodeId, std::map<std::uint32_t, std::uint64_t>> gpu_bytes;
  for (const Input& input : spec.inputs) {
    if (!input.future || !input.future->value.block) continue;
    const Payload& value = input.future->value;
    bytes[value.block->node] += value.block->size;
    for (const ObjectRef& object : value.references) {
      if (!DeviceArrayId::is_one(object->id)) continue;
      const DeviceArrayId array{object->id};
      bytes[array.id.owner.node] += array.rough_bytes();
      gpu_bytes[array.id.owner.node][array.gpu()] += array.rough_bytes();
    }
  }
  if (bytes.empty()) return std::nullopt;
  DataPlace place{with_most(bytes)};
  if (spec.demand->need.gpus > 0 && gpu_bytes.contains(place.node))
    place.gpu = with_most(gpu_bytes[place.node]);
  return place;
}

}  // namespace troupe::detail
