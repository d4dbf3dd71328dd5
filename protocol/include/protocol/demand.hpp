#pragma once

#include <troupe/runtime/cluster_info.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/address.hpp"

namespace troupe::detail {

/// Resources in whole numbers, so that fractions add up exactly.
struct Amounts {
  static constexpr std::int64_t unit = 10'000;  ///< One CPU, GPU or custom resource.

  std::int64_t cpus = 0;
  std::int64_t gpus = 0;
  std::int64_t memory = 0;
  std::map<std::string, std::int64_t> custom;

  /// Throws InvalidArgument, naming the field, for an amount that is negative, too fine or not finite.
  static Amounts from(const Resources& resources);
  [[nodiscard]] Resources to_resources() const;

  /// The name of a resource of which `need` asks for more than there is here.
  [[nodiscard]] std::optional<std::string_view> lacks(const Amounts& need) const;
  [[nodiscard]] bool covers(const Amounts& need) const { return !lacks(need); }
  /// Whether both have some of the same resource.
  [[nodiscard]] bool overlaps(const Amounts& other) const;

  Amounts& operator+=(const Amounts& other);
  Amounts& operator-=(const Amounts& other);
  auto operator<=>(const Amounts&) const = default;
};

/// Such as "2 cpus, 0.5 gpus", or "nothing".
[[nodiscard]] std::string to_string(const Amounts& amounts);

/// Tasks share a worker only with tasks of the same kind. A crash would cost a task without retries its only
/// attempt, and a time limit is enforced by ending the whole worker.
enum class TaskIsolation : std::uint8_t { None, AtMostOnce, TimeLimited };

/// What a lease must offer. Calls with equal demands share leases.
struct Demand {
  Amounts need;
  Labels labels;
  std::optional<NodeId> node;
  std::optional<ObjectId> group;
  std::optional<int> bundle;
  std::optional<NodeId> data_node;  ///< Preferred. Only ever set when locality is on.
  bool spread = false;
  bool wait_for_nodes = false;
  bool own_worker = false;  ///< A fresh process that serves this lease alone and ends with it.
  std::optional<int> max_calls;
  TaskIsolation isolation = TaskIsolation::None;

  /// A waiting task gives up its CPUs alone, so a lease on anything else serves one task at a time.
  [[nodiscard]] bool cpus_only() const { return need.gpus == 0 && need.memory == 0 && need.custom.empty(); }

  auto operator<=>(const Demand&) const = default;
};

/// Whether a worker on `node`, leased for `held`, can serve `wanted` in its place.
[[nodiscard]] bool can_substitute(const Demand& held, NodeId node, const Demand& wanted);

}  // namespace troupe::detail
