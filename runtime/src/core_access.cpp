#include "hosting/core_access.hpp"

#include "core.hpp"

namespace troupe::detail {

std::string ask_encoded(Core& core, Address to, Kind kind, std::string question) {
  const Pump::Locked locked{core.pump};
  return core.ask_encoded(to, kind, std::move(question), never);
}

bool is_connected(Core& core) {
  const Pump::Locked locked{core.pump};
  return !core.disconnection();
}

bool is_inherited(const Core& core) { return core.is_inherited(); }

bool is_in_continuation(const Core& first) { return first.latest().fibers.current() != nullptr; }

bool drain(Core& core, Time deadline) {
  const Pump::Locked locked{core.pump};
  return core.drain(deadline);
}

void hand_over(Core& first, std::shared_ptr<Core> successor) { first.hand_over(std::move(successor)); }

}  // namespace troupe::detail
