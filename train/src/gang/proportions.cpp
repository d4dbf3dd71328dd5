#include "gang/proportions.hpp"

#include <troupe/gpu/discovery.hpp>
#include <troupe/train/tensor_split.hpp>

#include "backend.hpp"
#include "registration.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

/// Of the GPU that the task was granted. It creates no CUDA context.
std::uint64_t free_gpu_memory() {
  const gpu::Inventory granted = gpu::discover();
  if (granted.gpus.empty()) throw Unsupported{granted.why_empty};
  return granted.gpus.front().free_memory_bytes;
}

/// `entries` is 0 for every GPU of the first node that has any.
std::vector<double> proportions_of_free_memory(const Context& context, std::size_t entries) {
  const std::vector<ClusterGpu> gpus = number_gpus(context.nodes());
  if (entries == 0)
    entries = static_cast<std::size_t>(std::ranges::count(gpus, gpus.front().node, &ClusterGpu::node));
  std::vector<Future<std::uint64_t>> asked;
  asked.reserve(entries);
  for (const ClusterGpu& gpu : std::span{gpus}.first(entries)) {
    asked.push_back(
        context.call<free_gpu_memory>({.cpus = 0, .gpus = 1, .labels = {{"troupe.gpu", gpu.uuid}}}));
  }
  const std::vector<std::uint64_t> bytes = get_all(asked);
  if (std::ranges::max(bytes) == 0) throw OutOfMemory{"no GPU has any free memory"};
  return {bytes.begin(), bytes.end()};
}

}  // namespace

std::vector<double> proportions_for(const Context& context, const std::vector<double>& asked,
                                    DeviceChoice device, std::string_view option) {
  if (device == DeviceChoice::Cuda) require_gpu_for_each(asked, number_gpus(context.nodes()).size(), option);
  if (std::ranges::any_of(asked, [](double proportion) { return proportion > 0; })) return asked;
  if (device == DeviceChoice::Cuda) return proportions_of_free_memory(context, asked.size());
  // CPU workers count as having the same memory free.
  std::vector<double> equal(std::max<std::size_t>(asked.size(), 1), 1);
  return equal;
}

void add_memory_probe(Registry& code) { code.add<free_gpu_memory>("troupe.train.free_gpu_memory"); }

}  // namespace troupe::train
