#pragma once

#include <troupe/troupe.hpp>

#include <cstdint>
#include <optional>
#include <string>

/// One part of the store. Every answer waits until the change is on disk.
struct Shard {
  std::int64_t add(const std::string& key, std::int64_t amount) { return counts[key] += amount; }

  [[nodiscard]] std::optional<std::int64_t> get(const std::string& key) const {
    const std::int64_t* count = counts.find(key);
    return count != nullptr ? std::optional{*count} : std::nullopt;
  }

  bool erase(const std::string& key) { return counts.erase(key); }

  [[nodiscard]] std::int64_t total() const {
    std::int64_t sum = 0;
    for (const auto& [key, count] : counts) sum += count;
    return sum;
  }

  troupe::DurableMap<std::string, std::int64_t> counts;
};

inline void register_shard(troupe::Registry& code) {
  code.add_actor<Shard>("Shard")
      .keep<&Shard::counts>()
      .add<&Shard::add>("add")
      .add<&Shard::get>("get")
      .add<&Shard::erase>("erase")
      .add<&Shard::total>("total");
}
