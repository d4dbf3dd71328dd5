#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "protocol/environment.hpp"

namespace troupe::detail {

/// Knows a node's live processes, and tells those who watch one when it dies.
class ProcessRegistry {
 public:
  struct Death {
    ProcessGone gone;
    std::optional<WorkerOutOfMemory> out_of_memory;
  };

  explicit ProcessRegistry(Transport& transport) : transport_{transport} {}

  /// Does nothing if the process is known already.
  void add(Address process) { watchers_.try_emplace(process); }
  [[nodiscard]] bool empty() const { return watchers_.empty(); }
  void tell_drivers(const Log& log);
  /// Removes the process, and tells its watchers. Does nothing if the process is not known.
  void announce_death(const Death& death);

  void on(Address from, const Watch& message);

 private:
  void tell_of_death(Address watcher, const Death& death);

  Transport& transport_;
  std::map<Address, std::set<Address>> watchers_;  ///< Has an entry for each live process.
  std::deque<Death> recent_deaths_;                ///< Newest first, for a Watch that comes after the death.
};

}  // namespace troupe::detail
