#include <troupe/runtime/machine.hpp>

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "system/kernel_files.hpp"

namespace troupe {
namespace {

using detail::leading_number;
using detail::nth_word;
using detail::number_after;
using detail::read_kernel_file;
using detail::take_until;

std::optional<std::uint64_t> number_in(const std::string& path) {
  return leading_number(read_kernel_file(path));
}

bool lists(std::string_view list, std::string_view name) {
  while (!list.empty()) {
    if (take_until(list, ',') == name) return true;
  }
  return false;
}

MemoryBound whole_machine(const std::string& root) {
  const std::string info = read_kernel_file(root + "/proc/meminfo");
  std::optional<std::uint64_t> total = number_after(info, "MemTotal:");
  if (!total) total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::uint64_t available = std::min(number_after(info, "MemAvailable:").value_or(*total), *total);
  return {"the machine", *total, *total - available};
}

/// The kernel's lists of file pages leave out shared memory, which cannot be dropped.
std::uint64_t used_in_group(const std::string& folder) {
  const std::string stat = read_kernel_file(folder + "/memory.stat");
  const auto field = [&](std::string_view key) { return number_after(stat, key).value_or(0); };
  std::optional<std::uint64_t> charged = number_in(folder + "/memory.current");
  std::uint64_t caches = 0;
  if (charged) {
    caches = field("active_file") + field("inactive_file") + field("slab_reclaimable");
  } else {
    // Version 1 does not say which part of the kernel's own memory is a cache. Most of it is.
    charged = number_in(folder + "/memory.usage_in_bytes");
    caches = field("total_active_file") + field("total_inactive_file") +
             number_in(folder + "/memory.kmem.usage_in_bytes").value_or(0);
  }
  return std::max(charged.value_or(0), caches) - caches;
}

std::optional<double> quota_of_group(const std::string& folder) {
  const std::string both = read_kernel_file(folder + "/cpu.max");
  const auto quota = both.empty() ? number_in(folder + "/cpu.cfs_quota_us") : leading_number(both);
  const auto period =
      both.empty() ? number_in(folder + "/cpu.cfs_period_us") : leading_number(nth_word(both, 1));
  if (quota.value_or(0) == 0 || period.value_or(0) == 0) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

}  // namespace

MachineLimits::MachineLimits(std::string root) : root_{std::move(root)} {
  // A line is: id parent device top folder options ... - type source controllers
  const std::string mounts = read_kernel_file(root_ + "/proc/self/mountinfo");
  for (std::string_view rest = mounts; !rest.empty();) {
    const std::string_view line = take_until(rest, '\n');
    const std::size_t dash = line.find(" - cgroup");
    if (dash == std::string_view::npos) continue;
    const std::string_view kind = line.substr(dash + 3);
    const std::string_view top = nth_word(line, 3);
    mounts_.push_back({std::string{kind.starts_with("cgroup2") ? "" : nth_word(kind, 2)},
                       {std::string{top == "/" ? "" : top}, root_ + std::string{nth_word(line, 4)}}});
  }
}

/// From the highest group that can be seen down to the process's own.
std::vector<MachineLimits::Group> MachineLimits::groups_with(const std::string& controller) const {
  std::vector<Group> groups;
  // A line is id:controllers:path, and has no controllers in version 2.
  const std::string memberships = read_kernel_file(root_ + "/proc/self/cgroup");
  for (std::string_view rest = memberships; !rest.empty();) {
    std::string_view path = take_until(rest, '\n');
    take_until(path, ':');
    const std::string_view controllers = take_until(path, ':');
    if (!controllers.empty() && !lists(controllers, controller)) continue;

    // A container may see only its own part of the tree.
    Group group{"", root_ + "/sys/fs/cgroup/" + std::string{controllers}};
    const auto mount = std::ranges::find_if(mounts_, [&](const Mount& each) {
      return (controllers.empty() ? each.controllers.empty() : lists(each.controllers, controller)) &&
             (std::string{path} + "/").starts_with(each.top.name + "/");
    });
    if (mount != mounts_.end()) group = mount->top;
    path.remove_prefix(std::min(group.name.size() + 1, path.size()));
    groups.push_back(group);
    while (!path.empty()) {
      const std::string part = "/" + std::string{take_until(path, '/')};
      group.name += part;
      group.folder += part;
      groups.push_back(group);
    }
  }
  return groups;
}

std::vector<MemoryBound> MachineLimits::memory_bounds() const {
  std::vector<MemoryBound> bounds{whole_machine(root_)};
  for (const auto& [name, folder] : groups_with("memory")) {
    std::optional<std::uint64_t> limit = number_in(folder + "/memory.max");
    if (!limit) limit = number_in(folder + "/memory.limit_in_bytes");
    if (limit.value_or(0) == 0 || *limit >= bounds.front().limit) continue;
    bounds.push_back({"the control group " + (name.empty() ? "/" : name), *limit, used_in_group(folder)});
  }
  return bounds;
}

std::uint64_t MachineLimits::total_memory() const {
  return std::ranges::min(memory_bounds(), {}, &MemoryBound::limit).limit;
}

std::uint64_t MachineLimits::available_memory() const {
  return std::ranges::min(memory_bounds(), {}, &MemoryBound::available).available();
}

std::optional<double> MachineLimits::cpu_quota() const {
  std::optional<double> lowest;
  for (const Group& group : groups_with("cpu")) {
    const std::optional<double> quota = quota_of_group(group.folder);
    if (quota && (!lowest || *quota < *lowest)) lowest = quota;
  }
  return lowest;
}

}  // namespace troupe
