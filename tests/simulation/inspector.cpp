#include "simulation/inspector.hpp"

#include "listings.hpp"
#include "simulation/driver.hpp"
#include "simulation/node.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {
namespace {

std::string describe(const PendingInfo& request) {
  return "a request for " + request.what + " (" + request.why + "); ";
}

}  // namespace

void Inspector::run_main() {
  await_none("OBJECT-1", [this] { return unfinished_calls(); });
  await_none("a leak", [this] { return leftovers_of_work(); });
  for (RandomDriver* driver : world.drivers) driver->dismiss();
  dismissed_ = true;
  await_none("a leak", [this] { return leftovers_of_jobs() + leftovers_of_work(); });
  world.finish();
}

void Inspector::await_none(const char* invariant, const std::function<std::string()>& find) {
  const Time patience = now() + 120s;
  for (std::string found = find(); !found.empty(); found = find()) {
    world.require(now() < patience, invariant, found);
    compute(1s);
  }
}

std::string Inspector::unfinished_calls() {
  std::string found;
  for (const RandomDriver* driver : world.drivers) {
    if (driver->alive && driver->is_waiting())
      found += "driver " + label_of(driver->self()) + " waits for a future that never settles; ";
  }
  if (found.empty()) return found;
  for (const PendingInfo& request : ask(placement_address, ListAllocations{}).pending)
    found += describe(request);
  return found;
}

std::string Inspector::leftovers_of_work() {
  std::string found;
  for (const ActorInfo& actor : ask(head_address, ListActorDetails{})) {
    found += "actor " + actor.id + "; ";
    if (!actor.detached) continue;
    ask(head_address, KillActor{.actor = ask(head_address, FindActor{.name = actor.name}).actor});
  }
  const Allocations allocations = ask(placement_address, ListAllocations{});
  for (const LeaseInfo& lease : allocations.leases) {
    // A job keeps its shared workers, empty or not, until it ends.
    if (lease.what != "shared actors" || dismissed_) found += "a lease for " + lease.what + "; ";
  }
  for (const PendingInfo& request : allocations.pending) found += describe(request);
  if (node.head().has_groups()) found += "a placement group; ";
  for (const NodeInfo& info : ask(placement_address, ListNodes{})) {
    if (!info.alive) continue;
    if (info.available != info.capacity) found += "resources of node " + troupe::to_string(info.id) + "; ";
    try {
      for (const ObjectInfo& block : ask(store_at(info.id), ListObjects{}))
        found += "block " + block.id + " on node " + troupe::to_string(info.id) + "; ";
    } catch (const NotFound&) {
      found += "a node that is just going; ";
    }
  }
  for (const auto& process : world.processes) {
    if (process->alive && process.get() != this && process->is_busy())
      found += "holds of process " + label_of(process->self()) + "; ";
  }
  return found;
}

std::string Inspector::leftovers_of_jobs() const {
  std::string found;
  for (const auto& process : world.processes) {
    if (process->alive && process.get() != this) found += "process " + label_of(process->self()) + "; ";
  }
  for (const auto& other : world.nodes) {
    if (other->alive && !other->jobs.empty())
      found += "a job on node " + troupe::to_string(other->id()) + "; ";
    if (other->alive && other->draining) found += "drained node " + troupe::to_string(other->id()) + "; ";
  }
  if (!world.disk.empty()) found += "an actor in the head's archive; ";
  return found;
}

}  // namespace troupe::detail::simulation
