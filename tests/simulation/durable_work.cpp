#include "simulation/durable_work.hpp"

#include "simulation/worker.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {
namespace {

constexpr std::uint64_t salt_of_write_order = 1;

}  // namespace

void StateDisk::commit(std::span<const StateWrite> writes) {
  if (!world_.is_calm() && world_.has_faults_now() && world_.one_in(20)) {
    world_.count("faults: the disk is full");
    throw DiskFull{"the disk is full"};
  }
  StateDatabase::commit(writes);
}

void StateDisk::acknowledge(std::uint64_t write, std::uint64_t place) {
  const StateEntries stored = read({"", WriteOrder::name}, "places", "");
  const auto entry = stored.find(Payload::of(Encodable{&write}).bytes);
  world_.require(entry != stored.end(), "DURABLE-1", "a write was answered before it was on disk");
  world_.require(entry == stored.end() || entry->second == Payload::of(Encodable{&place}).bytes, "DURABLE-2",
                 "a write's answer is not the one that was stored");
  acknowledged[write] = place;
  world_.count("durable writes acknowledged");
}

WriteOrder::WriteOrder()
    : worker_{static_cast<Worker&>(Process::current())},
      acknowledged_before_{worker_.world.state_disk->acknowledged} {
  worker_.actors.insert(salt_of_write_order);
  worker_.world.check_copies();
}

WriteOrder::~WriteOrder() { worker_.actors.erase(salt_of_write_order); }

void WriteOrder::check_restored_state() const {
  World& world = worker_.world;
  world.require(places.size() == count, "DURABLE-2", "half of a call was stored");
  for (const auto& [write, place] : acknowledged_before_)
    world.require(places.contains(write) && places.at(write) == place, "DURABLE-3",
                  "an acknowledged write was lost");
  for (const std::uint64_t write : world.state_disk->refused)
    world.require(!places.contains(write), "DURABLE-1", "a write that a full disk refused has taken effect");
}

std::uint64_t WriteOrder::append(Context& context, std::uint64_t write, Duration wait) {
  worker_.world.require(!places.contains(write), "DURABLE-2", "a write took effect twice");
  ++count;
  if (wait > Duration::zero()) context.sleep(wait);
  return places[write] = count;
}

}  // namespace troupe::detail::simulation
