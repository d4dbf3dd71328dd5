#include "hosting/core_access.hpp"

#include <fmt/core.h>

#include "core.hpp"
#include "fibers/thread_origin.hpp"

namespace troupe::detail {

std::string ask_encoded(Core& core, Address to, Kind kind, std::string request) {
  const EventLoop::Locked locked{core.loop};
  return core.rpc.ask_encoded(to, kind, std::move(request));
}

bool has_actor_services(Core& core) {
  const EventLoop::Locked locked{core.loop};
  return core.rpc.has_actor_services();
}

void require_actor_services(Core& core, std::string_view feature) {
  const EventLoop::Locked locked{core.loop};
  core.rpc.require_actor_services(feature);
}

void require_monitor(Core& core) {
  const EventLoop::Locked locked{core.loop};
  if (!core.rpc.has_monitor())
    throw Unsupported{"monitoring needs a later release of Troupe than this cluster's head runs"};
}

bool is_connected(Core& core) {
  const EventLoop::Locked locked{core.loop};
  return !core.loop.disconnection();
}

bool is_inherited(const Core& core) { return core.is_inherited(); }

bool is_in_continuation(const Core& first) {
  const Fibers& fibers = first.latest().fibers;
  return fibers.current() != nullptr || thread_origin.helped_fibers == &fibers;
}

bool drain(Core& core, Time deadline) {
  const EventLoop::Locked locked{core.loop};
  return core.admission.drain(deadline);
}

void hand_over(Core& first, std::shared_ptr<Core> successor) { first.hand_over(std::move(successor)); }

void move_metrics(Core& lost, Core& successor) {
  ActivityReporter::Cells cells;
  {
    const EventLoop::Locked locked{lost.loop};
    cells = lost.activity.release_cells();
  }
  const EventLoop::Locked locked{successor.loop};
  successor.activity.adopt(std::move(cells));
}

Failure current_failure(std::string_view name) {
  try {
    throw;
  } catch (const Error& error) {
    return {error.code(), fmt::format("{} failed: {}", name, error.what())};
  } catch (const std::exception& error) {
    return {ErrorCode::TaskFailed,
            fmt::format("{} threw {}: {}", name, type_name(typeid(error)), error.what())};
  } catch (...) {
    return {ErrorCode::TaskFailed, fmt::format("{} threw something that is not a std::exception", name)};
  }
}

}  // namespace troupe::detail
