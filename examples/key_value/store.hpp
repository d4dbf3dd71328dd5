#pragma once

#include <numeric>

#include "shard.hpp"

/// A client of the store. The first one starts the shards, and later ones find them.
class Store {
 public:
  explicit Store(const troupe::Context& context)
      : shards_{troupe::spawn_group<Shard>(
            context, 4,
            {.name = "kv", .detached = true, .spread = true, .restarts = 1'000'000, .durable = true})} {}

  troupe::Future<std::int64_t> add(const std::string& key, std::int64_t amount) const {
    return shards_.for_key(key).call<&Shard::add>(retried, key, amount);
  }
  troupe::Future<std::optional<std::int64_t>> get(const std::string& key) const {
    return shards_.for_key(key).call<&Shard::get>(retried, key);
  }
  troupe::Future<bool> erase(const std::string& key) const {
    return shards_.for_key(key).call<&Shard::erase>(retried, key);
  }

  [[nodiscard]] std::int64_t total() const {
    const std::vector<std::int64_t> totals = shards_.gather<&Shard::total>(retried);
    return std::reduce(totals.begin(), totals.end());
  }

 private:
  /// A call that a crash cuts off is sent again, and still takes effect only once.
  static constexpr troupe::MethodOptions retried{.retries = 1000};

  troupe::ActorGroup<Shard> shards_;
};
