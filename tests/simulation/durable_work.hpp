#pragma once

// A durable actor for the simulation, and the disk that holds its state.

#include <troupe/runtime/context.hpp>
#include <troupe/runtime/durable_map.hpp>

#include <cstdint>
#include <map>
#include <set>

#include "services/state_database.hpp"

namespace troupe::detail::simulation {

class Worker;
class World;

/// Outlives every node. It is sometimes full, and knows what callers have been told.
class StateDisk final : public StateDatabase {
 public:
  explicit StateDisk(World& world) : StateDatabase{":memory:"}, world_{world} {}

  void commit(std::span<const StateWrite> writes) override;
  /// Checks that a write which has just been answered is here.
  void acknowledge(std::uint64_t write, std::uint64_t place);

  std::map<std::uint64_t, std::uint64_t> acknowledged;
  std::set<std::uint64_t> refused;

 private:
  World& world_;
};

/// Gives each write the next place in its order.
class WriteOrder {
 public:
  static constexpr const char* name = "order";

  WriteOrder();
  WriteOrder(const WriteOrder&) = delete;
  WriteOrder& operator=(const WriteOrder&) = delete;
  ~WriteOrder();

  void check_restored_state() const;
  /// It waits between its two changes.
  std::uint64_t append(Context& context, std::uint64_t write, Duration wait);

  DurableMap<std::uint64_t, std::uint64_t> places;
  std::uint64_t count = 0;

 private:
  Worker& worker_;
  std::map<std::uint64_t, std::uint64_t> acknowledged_before_;
};

}  // namespace troupe::detail::simulation
