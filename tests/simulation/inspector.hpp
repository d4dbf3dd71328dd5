#pragma once

#include <string>
#include <vector>

#include "simulation/process.hpp"

namespace troupe::detail::simulation {

/// Joins the head's node once the faults are over. It waits for the drivers to finish, checks that they have
/// left nothing while they are still connected, dismisses them, and checks that nothing at all is left.
class Inspector final : public Process {
 public:
  Inspector(World& world, Node& node, Address self) : Process{world, node, self, {self}} {}

 private:
  void on_welcome() override;
  /// Looks once a second, and reports what is still there when its patience is spent.
  void await_none(const char* invariant, const std::function<std::string()>& find);
  std::string unfinished_calls();
  std::string leftovers_of_work();
  std::string leftovers_of_jobs() const;

  bool dismissed_ = false;
};

}  // namespace troupe::detail::simulation
