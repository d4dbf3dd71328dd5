#include "node/memory_policy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "origin.hpp"

namespace troupe::detail {
namespace {

constexpr std::uint64_t one_mib = std::uint64_t{1} << 20U;
/// Stopping a smaller worker gains little, because its replacement is about as large.
constexpr std::uint64_t smallest_victim = 8 * one_mib;
constexpr std::size_t users_named = 5;

/// Always with the largest first.
using WorkerList = std::vector<WorkerMemory*>;

std::string memory_text(std::uint64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / one_mib;
  return mebibytes < 10 * 1024 ? fmt::format("{:.1f} MiB", mebibytes)
                               : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

std::uint64_t bytes_of(std::span<WorkerMemory* const> workers) {
  std::uint64_t sum = 0;
  for (const WorkerMemory* worker : workers) sum += worker->bytes;
  return sum;
}

/// Adds as few of `workers` as free `needed` bytes.
void choose_among(const WorkerList& workers, std::uint64_t needed, WorkerList& chosen) {
  WorkerMemory* alone = nullptr;
  for (WorkerMemory* worker : workers) {
    if (worker->bytes < needed) break;
    if (alone == nullptr || worker->growth / one_mib > alone->growth / one_mib) alone = worker;
  }
  if (alone != nullptr) {
    chosen.push_back(alone);
    return;
  }
  for (WorkerMemory* worker : workers) {
    chosen.push_back(worker);
    if (worker->bytes >= needed) return;
    needed -= worker->bytes;
  }
}

/// Nobody, if all of them together hold less than `needed`.
WorkerList choose_relief(const WorkerList& tasks, const WorkerList& actors, std::uint64_t needed) {
  WorkerList chosen;
  const std::uint64_t in_tasks = bytes_of(tasks);
  if (in_tasks + bytes_of(actors) < needed) return chosen;
  WorkerList unleased = tasks;
  std::erase_if(unleased, [](const WorkerMemory* worker) { return !worker->unleased; });
  if (bytes_of(unleased) >= needed) {
    choose_among(unleased, needed, chosen);
    return chosen;
  }
  if (in_tasks < needed) choose_among(actors, needed - in_tasks, chosen);
  if (const std::uint64_t freed = bytes_of(chosen); freed < needed)
    choose_among(tasks, needed - freed, chosen);
  return chosen;
}

/// Applies one limit after another. What is stopped for one counts as free for the next.
class VictimSearch {
 public:
  explicit VictimSearch(std::vector<WorkerMemory>& workers) {
    for (WorkerMemory& worker : workers) {
      if (worker.stopped) {
        being_freed_ += worker.bytes;
      } else {
        live_.push_back(&worker);
      }
    }
    std::ranges::sort(live_, [](const WorkerMemory* one, const WorkerMemory* other) {
      return one->bytes != other->bytes ? one->bytes > other->bytes : one->address < other->address;
    });
  }

  void apply_own_limits() {
    for (WorkerMemory* worker : WorkerList{live_}) {
      if (worker->limit == 0 || worker->bytes <= worker->limit) continue;
      stop({worker}, fmt::format("it held {}, and its own `memory_limit` is {}{}", memory_text(worker->bytes),
                                 memory_text(worker->limit), largest_users()));
      victims.back().crowded = false;
    }
  }

  void apply_node_limit(std::uint64_t limit) {
    const std::uint64_t held = bytes_of(live_);
    if (held <= limit) return;
    WorkerList chosen = choose_relief(tasks(), actors(), held - limit);
    if (chosen.empty()) chosen = choose_relief(tasks(0), actors(0), held - limit);
    stop(chosen, fmt::format("the node's workers held {} together, and its memory limit is {}{}",
                             memory_text(held), memory_text(limit), largest_users()));
  }

  void apply(const MemoryBound& bound) {
    const auto margin = static_cast<double>(safety_margin(bound.limit));
    const auto spare = static_cast<double>(bound.available() + being_freed_);
    if (spare >= margin) return;
    // Tasks are stopped with 100% to 60% of the margin left, and actors with 60% to 30%. Freeing half a
    // margin more than that keeps small workers from being stopped in vain.
    const auto relieve = [&](const WorkerList& actors, double least, double most, std::uint64_t held) {
      const double share = std::min(static_cast<double>(held) / static_cast<double>(bound.used), 1.0);
      const double lacking = (margin * (least + ((most - least) * share))) - spare;
      if (lacking <= 0) return WorkerList{};
      return choose_relief(tasks(), actors, static_cast<std::uint64_t>(lacking + (margin / 2)));
    };
    WorkerList chosen = relieve({}, 0.6, 1.0, bytes_of(tasks()));
    if (chosen.empty()) chosen = relieve(actors(), 0.3, 0.6, bytes_of(actors()));
    if (chosen.empty()) return;
    const std::uint64_t others = bound.used - std::min(bytes_of(live_), bound.used);
    stop(chosen, fmt::format("{} had {} of its {} in use{}\n    {} other processes, and the object store",
                             bound.name, memory_text(bound.used), memory_text(bound.limit), largest_users(),
                             memory_text(others)));
  }

  std::vector<Victim> victims;

 private:
  WorkerList of_kind(bool hosts_actors, std::uint64_t least) const {
    WorkerList found;
    for (WorkerMemory* worker : live_) {
      if (worker->hosts_actors == hosts_actors && worker->bytes >= least) found.push_back(worker);
    }
    return found;
  }
  WorkerList tasks(std::uint64_t least = smallest_victim) const { return of_kind(false, least); }
  WorkerList actors(std::uint64_t least = smallest_victim) const { return of_kind(true, least); }

  std::string largest_users() const {
    std::string text = "\n  largest users:";
    for (const WorkerMemory* worker : std::span{live_}.first(std::min(live_.size(), users_named))) {
      std::string_view kind = "task ";
      if (worker->hosts_actors) kind = is_job(worker->name) ? "" : "actor ";
      text += fmt::format("\n    {} {}{} (pid {})", memory_text(worker->bytes),
                          worker->name.empty() ? "a worker with no running task" : kind, worker->name,
                          worker->pid);
    }
    return text;
  }

  void stop(const WorkerList& chosen, const std::string& why) {
    const bool crowded = tasks().size() > 1;
    for (WorkerMemory* worker : chosen) {
      victims.push_back({worker->address, worker->bytes, why, crowded});
      being_freed_ += worker->bytes;
      std::erase(live_, worker);
    }
  }

  WorkerList live_;
  std::uint64_t being_freed_ = 0;
};

}  // namespace

std::uint64_t safety_margin(std::uint64_t limit) {
  return std::min(std::clamp(limit / 20, 64 * one_mib, 2048 * one_mib), limit / 4);
}

std::vector<Victim> choose_victims(NodeMemory node) {
  VictimSearch search{node.workers};
  search.apply_own_limits();
  if (node.limit) search.apply_node_limit(*node.limit);
  for (const MemoryBound& bound : node.bounds) search.apply(bound);
  return std::move(search.victims);
}

}  // namespace troupe::detail
