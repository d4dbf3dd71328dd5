#pragma once

#include <string>
#include <vector>

#include "simulation/program.hpp"

namespace troupe::detail::simulation {

/// Joins the head's node once the faults are over. It waits for the drivers to finish, checks that they have
/// left nothing while they are still connected, dismisses them, and checks that nothing at all is left.
class Inspector final : public SimulatedProgram {
 public:
  using SimulatedProgram::SimulatedProgram;

 private:
  void run_main() override;
  /// Looks once a second, and reports what is still there when its patience is spent.
  void await_none(const char* invariant, const std::function<std::string()>& find);
  std::string unfinished_calls();
  std::string leftovers_of_work();
  std::string leftovers_of_jobs() const;

  bool dismissed_ = false;
};

}  // namespace troupe::detail::simulation
