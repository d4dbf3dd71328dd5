#include "node/memory_monitor.hpp"

#include <algorithm>
#include <ctime>
#include <limits>
#include <utility>

#include "node/process_memory.hpp"

namespace troupe::detail {
namespace {

constexpr Duration shortest_pause = std::chrono::milliseconds{5};
constexpr Duration longest_pause = std::chrono::milliseconds{100};
constexpr std::size_t workers_per_busy_check = 200;
constexpr double fastest_growth = 4e9;  ///< Bytes a second.
constexpr int pause_per_cost_busy = 25;
constexpr int pause_per_cost_idle = 500;
/// Workers that run no call seldom grow, so they take turns at being measured.
constexpr std::size_t idle_workers_per_check = 16;

Duration thread_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds{time.tv_sec} + std::chrono::nanoseconds{time.tv_nsec};
}

std::uint64_t room_below(std::uint64_t limit, std::uint64_t used) { return limit - std::min(used, limit); }

std::uint64_t headroom_of(const NodeMemory& node) {
  std::uint64_t least = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t held = 0;
  for (const WorkerMemory& worker : node.workers) {
    held += worker.bytes;
    if (worker.limit != 0) least = std::min(least, room_below(worker.limit, worker.bytes));
  }
  if (node.limit) least = std::min(least, room_below(*node.limit, held));
  for (const MemoryBound& bound : node.bounds)
    least = std::min(least, room_below(bound.available(), safety_margin(bound.limit)));
  return least;
}

bool has_limit_in_reach(const NodeMemory& node) {
  const auto is_near = [](const MemoryBound& bound) {
    return bound.available() < 2 * safety_margin(bound.limit);
  };
  return node.limit || std::ranges::any_of(node.bounds, is_near) ||
         std::ranges::any_of(node.workers, [](const WorkerMemory& worker) { return worker.limit != 0; });
}

}  // namespace

std::vector<Victim> MemoryMonitor::check(std::vector<WorkerMemory> workers) {
  const Duration start = thread_cpu_time();
  workers_ = workers.size();
  NodeMemory node{std::move(workers), limit_, machine_.memory_bounds()};
  std::vector<Victim> victims;
  if (has_limit_in_reach(node)) {
    estimate(node.workers);
    victims = choose_victims(node);
  } else {
    previous_.clear();
  }
  headroom_ = headroom_of(node);
  if (!victims.empty()) {
    // Estimates may be too high or out of date, so nobody is stopped on them.
    for (WorkerMemory& worker : node.workers) {
      if (!worker.stopped) worker.bytes = measure_memory(worker.pid);
    }
    node.bounds = machine_.memory_bounds();
    victims = choose_victims(std::move(node));
  }
  // A check that found a victim is rare, and must not delay the next.
  if (victims.empty()) cost_ = thread_cpu_time() - start;
  return victims;
}

void MemoryMonitor::estimate(std::vector<WorkerMemory>& workers) {
  const std::size_t turns = (workers.size() / idle_workers_per_check) + 1;
  std::size_t turn = ++checks_;
  for (WorkerMemory& worker : workers) {
    const bool has_turn = ++turn % turns == 0;
    if (worker.stopped) continue;
    const auto found = std::ranges::lower_bound(previous_, worker.address, {}, &WorkerMemory::address);
    const bool is_known = found != previous_.end() && found->address == worker.address;
    const std::uint64_t before = is_known ? found->bytes : 0;
    const bool may_have_changed = !is_known || worker.busy || found->busy || has_turn;
    worker.bytes = may_have_changed ? estimate_memory(worker.pid) : before;
    worker.growth = room_below(worker.bytes, before);
  }
  previous_ = workers;
}

Duration MemoryMonitor::busy_check_interval(std::size_t workers) {
  return longest_pause * static_cast<int>(1 + (workers / workers_per_busy_check));
}

Duration MemoryMonitor::pause(bool busy) const {
  if (!busy) return std::max(busy_check_interval(workers_), cost_ * pause_per_cost_idle);
  const std::chrono::duration<double> time_to_fill{static_cast<double>(headroom_) / fastest_growth};
  const Duration wanted =
      time_to_fill < longest_pause ? std::chrono::duration_cast<Duration>(time_to_fill) : longest_pause;
  return std::max({wanted, shortest_pause, cost_ * pause_per_cost_busy});
}

}  // namespace troupe::detail
