#include <troupe/gpu/discovery.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

namespace troupe::gpu {
namespace {

std::string_view without_spaces(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

bool entry_names(std::string_view entry, const GpuInfo& gpu) {
  if (entry.starts_with("GPU-")) return gpu.uuid.starts_with(entry);
  unsigned index = 0;
  const auto [stop, error] = std::from_chars(entry.data(), entry.data() + entry.size(), index);
  return error == std::errc{} && stop == entry.data() + entry.size() && index == gpu.index;
}

std::string_view fault_of_entry(std::string_view entry, std::ptrdiff_t matches) {
  if (entry.starts_with("MIG-")) return "is a MIG instance, which Troupe does not support";
  return matches == 0 ? "names no usable GPU" : "matches several GPUs";
}

}  // namespace

Inventory keep_visible(Inventory inventory, std::string_view visible_devices) {
  if (inventory.gpus.empty()) return inventory;
  const std::vector<GpuInfo> present = std::exchange(inventory.gpus, {});
  std::string fault = "CUDA_VISIBLE_DEVICES is empty, which hides every GPU.";

  for (std::string_view rest = visible_devices; !rest.empty();) {
    const std::size_t comma = std::min(rest.find(','), rest.size());
    const std::string_view entry = without_spaces(rest.substr(0, comma));
    rest.remove_prefix(std::min(comma + 1, rest.size()));

    const auto is_named = [&](const GpuInfo& gpu) { return entry_names(entry, gpu); };
    const std::ptrdiff_t matches = std::ranges::count_if(present, is_named);
    if (matches != 1) {
      fault = fmt::format("In CUDA_VISIBLE_DEVICES={}, '{}' {}; it and all later entries are hidden.",
                          visible_devices, entry, fault_of_entry(entry, matches));
      if (!inventory.gpus.empty()) inventory.left_out.push_back(fault);
      break;
    }
    const GpuInfo& gpu = *std::ranges::find_if(present, is_named);
    if (std::ranges::count(inventory.gpus, gpu.uuid, &GpuInfo::uuid) != 0) {
      fault = fmt::format("CUDA_VISIBLE_DEVICES={} names GPU {} twice, which hides every GPU.",
                          visible_devices, gpu.index);
      inventory.gpus.clear();
      break;
    }
    inventory.gpus.push_back(gpu);
  }
  if (inventory.gpus.empty()) inventory.why_empty = fault;
  return inventory;
}

}  // namespace troupe::gpu
