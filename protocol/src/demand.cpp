#include "protocol/demand.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "system/bytes_text.hpp"

namespace troupe::detail {
namespace {

std::int64_t in_units(std::string_view name, double amount) {
  constexpr double finest = 1.0 / Amounts::unit;
  constexpr double largest = 1e12;
  if (amount != 0 && !(amount >= finest && amount <= largest)) {  // NOLINT(*-boolean-expr): NaN fails too.
    throw InvalidArgument{
        fmt::format("`{}` is {}; it must be 0, or from {} to {}", name, amount, finest, largest)};
  }
  // Rounding down lets three thirds fit in one; the nudge keeps 0.29 from becoming 0.2899.
  return static_cast<std::int64_t>(std::floor((amount * Amounts::unit) + 1e-6));
}

double from_units(std::int64_t units) { return static_cast<double>(units) / Amounts::unit; }

std::int64_t amount_of(const std::map<std::string, std::int64_t>& custom, const std::string& name) {
  const auto found = custom.find(name);
  return found == custom.end() ? 0 : found->second;
}

}  // namespace

Amounts Amounts::from(const Resources& resources) {
  if (resources.memory > std::numeric_limits<std::int64_t>::max() / 2) {
    throw InvalidArgument{fmt::format("`memory` is {} bytes; no machine has that much", resources.memory)};
  }
  Amounts amounts{.cpus = in_units("cpus", resources.cpus),
                  .gpus = in_units("gpus", resources.gpus),
                  .memory = static_cast<std::int64_t>(resources.memory)};
  if (amounts.gpus > unit && amounts.gpus % unit != 0) {
    throw InvalidArgument{
        fmt::format("`gpus` is {}; it must be a whole number, or a fraction of one GPU", resources.gpus)};
  }
  for (const auto& [name, amount] : resources.custom) {
    if (name.empty() || name == "cpus" || name == "gpus" || name == "memory") {
      throw InvalidArgument{fmt::format("'{}' cannot be the name of a custom resource", name)};
    }
    if (const std::int64_t units = in_units(name, amount); units != 0) amounts.custom[name] = units;
  }
  return amounts;
}

Resources Amounts::to_resources() const {
  Resources resources{.cpus = from_units(std::max<std::int64_t>(cpus, 0)),
                      .gpus = from_units(gpus),
                      .memory = static_cast<std::uint64_t>(memory)};
  for (const auto& [name, units] : custom) resources.custom[name] = from_units(units);
  return resources;
}

std::optional<std::string_view> Amounts::lacks(const Amounts& need) const {
  if (need.gpus > 0 && need.gpus > gpus) return "gpus";
  if (need.cpus > 0 && need.cpus > cpus) return "cpus";
  if (need.memory > 0 && need.memory > memory) return "memory";
  for (const auto& [name, units] : need.custom) {
    if (units > amount_of(custom, name)) return name;
  }
  return std::nullopt;
}

bool Amounts::overlaps(const Amounts& other) const {
  return (cpus > 0 && other.cpus > 0) || (gpus > 0 && other.gpus > 0) || (memory > 0 && other.memory > 0) ||
         std::ranges::any_of(custom, [&](const auto& entry) { return other.custom.contains(entry.first); });
}

Amounts& Amounts::operator+=(const Amounts& other) {
  cpus += other.cpus;
  gpus += other.gpus;
  memory += other.memory;
  for (const auto& [name, units] : other.custom) custom[name] += units;
  return *this;
}

Amounts& Amounts::operator-=(const Amounts& other) {
  cpus -= other.cpus;
  gpus -= other.gpus;
  memory -= other.memory;
  for (const auto& [name, units] : other.custom) custom[name] -= units;
  return *this;
}

std::string to_string(const Amounts& amounts) {
  std::string text;
  const auto add = [&](double amount, std::string_view name) {
    if (amount != 0) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", amount, name);
  };
  const double cpus = from_units(amounts.cpus);
  const double gpus = from_units(amounts.gpus);
  add(cpus, cpus == 1 ? "cpu" : "cpus");
  add(gpus, gpus == 1 ? "gpu" : "gpus");
  if (amounts.memory != 0) text += (text.empty() ? "" : ", ") + bytes_text(amounts.memory) + " of memory";
  for (const auto& [name, units] : amounts.custom) add(from_units(units), name);
  return text.empty() ? "nothing" : text;
}

bool can_substitute(const Demand& held, NodeId node, const Demand& wanted) {
  return held.cpus_only() && held.isolation == wanted.isolation &&
         wanted.isolation != TaskIsolation::TimeLimited && !held.own_worker && !wanted.own_worker &&
         !wanted.spread && held.need == wanted.need && held.group == wanted.group &&
         (!wanted.bundle || wanted.bundle == held.bundle) && wanted.node.value_or(node) == node &&
         (wanted.labels.empty() || wanted.labels == held.labels);
}

}  // namespace troupe::detail
