// The memory monitor's parts: reading limits, choosing victims, and measuring.

#include <troupe/runtime/machine.hpp>

#include <unistd.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <cstring>
#include <random>

#include "node/memory_monitor.hpp"
#include "node/memory_policy.hpp"
#include "support/scratch_folder.hpp"
#include "system/posix.hpp"

namespace troupe::detail::memory_logic {
namespace {

using Catch::Contains;
using testing::ScratchFolder;
using Pids = std::vector<int>;

constexpr std::uint64_t mib = std::uint64_t{1} << 20U;

std::string bytes_text(std::uint64_t mebibytes) { return std::to_string(mebibytes * mib) + "\n"; }

WorkerMemory task(int pid, std::uint64_t mebibytes, std::uint64_t grown = 0) {
  return {.address = {head_node, Slot{static_cast<std::uint32_t>(pid)}},
          .pid = pid,
          .name = "job" + std::to_string(pid),
          .busy = true,
          .bytes = mebibytes * mib,
          .growth = grown * mib};
}

WorkerMemory actor(int pid, std::uint64_t mebibytes, std::uint64_t grown = 0) {
  WorkerMemory worker = task(pid, mebibytes, grown);
  worker.hosts_actors = true;
  return worker;
}

Pids pids_of(const std::vector<Victim>& victims) {
  Pids pids;
  for (const Victim& victim : victims) pids.push_back(static_cast<int>(victim.worker.slot));
  return pids;
}

Pids stopped_past(std::uint64_t limit, std::vector<WorkerMemory> workers) {
  return pids_of(choose_victims({std::move(workers), limit * mib}));
}

/// On a machine of 20,000 MiB, whose margin is 1,000.
NodeMemory on_machine(std::uint64_t used, std::vector<WorkerMemory> workers) {
  return {.workers = std::move(workers), .bounds = {{"the machine", 20'000 * mib, used * mib}}};
}

Pids stopped_at(std::uint64_t used, std::vector<WorkerMemory> workers) {
  return pids_of(choose_victims(on_machine(used, std::move(workers))));
}

TEST_CASE("past a node's limit tasks are stopped before actors, if that is enough", "[MEMORY-1][MEMORY-2]") {
  CHECK(stopped_past(300, {actor(1, 200), task(2, 100)}).empty());
  CHECK(stopped_past(300, {actor(1, 250), task(2, 100)}) == Pids{2});
  CHECK(stopped_past(300, {actor(1, 280), task(2, 30), task(3, 40), task(4, 15)}) == Pids{3, 2});
  CHECK(stopped_past(300, {actor(1, 400), task(2, 50), actor(3, 20)}) == Pids{1});
  CHECK(stopped_past(300, {actor(1, 200), actor(2, 190), task(3, 150)}) == Pids{1, 3});
}

TEST_CASE("the worker that has just grown is stopped rather than a larger one at rest") {
  CHECK(stopped_past(300, {task(1, 200), task(2, 110)}) == Pids{1});
  CHECK(stopped_past(300, {task(1, 200), task(2, 110, 20)}) == Pids{2});
  CHECK(stopped_past(300, {task(1, 400), task(2, 20, 20)}) == Pids{1});

  WorkerMemory unleased = task(3, 50);
  unleased.unleased = true;
  CHECK(stopped_past(300, {task(1, 270, 20), unleased}) == Pids{3});
  CHECK(stopped_past(300, {task(1, 370, 20), unleased}) == Pids{1});
}

TEST_CASE("a tiny worker is stopped only if no other's loss keeps the node's limit") {
  CHECK(stopped_past(300, {actor(1, 299, 1), task(2, 2)}) == Pids{1});
  CHECK(stopped_past(10, {actor(1, 5), task(2, 4), task(3, 3)}) == Pids{2});
}

TEST_CASE("a worker past its own limit is stopped, and that relieves the node") {
  WorkerMemory limited = actor(1, 100);
  limited.limit = 100 * mib;
  CHECK(choose_victims({{limited, task(2, 250)}}).empty());
  limited.limit -= 1;
  const std::vector<Victim> victims = choose_victims({{limited, task(2, 150), task(3, 100)}, 300 * mib});
  REQUIRE(pids_of(victims) == Pids{1});
  CHECK_THAT(victims[0].why, Contains("its own `memory_limit`"));
  CHECK_FALSE(victims[0].crowded);
}

TEST_CASE("nobody is stopped for pressure that other processes cause", "[MEMORY-1]") {
  CHECK(stopped_at(19'900, {task(1, 100), actor(2, 200)}).empty());
  CHECK(stopped_at(19'000, {task(1, 18'000)}).empty());
  CHECK(stopped_at(19'200, {task(1, 18'000), actor(2, 200)}) == Pids{1});
  CHECK(stopped_at(19'900, {task(1, 100), actor(2, 5'000)}) == Pids{2});
}

TEST_CASE("the memory of a stopped worker counts as free") {
  WorkerMemory dying = task(1, 9'000);
  dying.stopped = true;
  CHECK(stopped_at(19'900, {dying, task(2, 9'000)}).empty());
  CHECK(stopped_past(10'000, {dying, task(2, 9'000)}).empty());
}

TEST_CASE("of the nodes of one machine, the one with the best victim acts first", "[MEMORY-2]") {
  const auto acts_at = [](const WorkerMemory& worker) {
    std::uint64_t used = 18'000;
    while (used < 20'000 && stopped_at(used, {worker}).empty()) used += 10;
    return used;
  };
  CHECK(acts_at(task(1, 15'000)) + 200 < acts_at(task(1, 2'000)));
  CHECK(acts_at(task(1, 2'000)) + 50 < acts_at(actor(1, 15'000)));
  CHECK(acts_at(actor(1, 15'000)) + 150 < acts_at(actor(1, 2'000)));
  CHECK(acts_at(actor(1, 2'000)) < 19'750);
}

TEST_CASE("the reason names the limit and the five largest users") {
  const std::vector<Victim> victims = choose_victims(on_machine(
      19'500, {task(1, 10), task(2, 12'288), actor(3, 512), task(4, 30), task(5, 20), task(6, 40)}));
  REQUIRE(victims.size() == 1);
  CHECK(victims[0].crowded);
  CHECK(victims[0].why == R"(the machine had 19.04 GiB of its 19.53 GiB in use
  largest users:
    12.00 GiB task job2 (pid 2)
    512.0 MiB actor job3 (pid 3)
    40.0 MiB task job6 (pid 6)
    30.0 MiB task job4 (pid 4)
    20.0 MiB task job5 (pid 5)
    6600.0 MiB other processes, and the object store)");
}

TEST_CASE("any mix of workers ends within the node's limit, with no actor lost in vain",
          "[MEMORY-1][MEMORY-2]") {
  const unsigned seed = GENERATE(range(0U, 300U));
  CAPTURE(seed);
  std::mt19937 random{seed};
  std::vector<WorkerMemory> workers;
  std::uint64_t held = 0;
  std::uint64_t in_actors = 0;
  for (int pid = static_cast<int>(random() % 12); pid > 0; --pid) {
    const std::uint64_t size = 8 + (random() % 400);
    const bool is_actor = random() % 2 == 0;
    workers.push_back((is_actor ? actor : task)(pid, size, random() % size));
    held += size;
    in_actors += is_actor ? size : 0;
  }
  const std::uint64_t limit = 1 + (random() % 1500);
  std::uint64_t left = held;
  for (const int pid : stopped_past(limit, workers)) {
    const WorkerMemory& victim = *std::ranges::find(workers, pid, &WorkerMemory::pid);
    CHECK(left > limit);
    CHECK((!victim.hosts_actors || in_actors > limit));
    left -= victim.bytes / mib;
  }
  CHECK(left <= limit);
}

/// The kernel's files for a machine of 8 GiB, of which 6 are available.
struct MadeUpMachine : ScratchFolder {
  MadeUpMachine() {
    write("proc/meminfo", "MemTotal:  8388608 kB\nMemFree:  1024 kB\nMemAvailable:  6291456 kB\n");
  }

  void set_group(const std::string& name, std::uint64_t limit, std::uint64_t charged, std::uint64_t cache) {
    const std::string folder = "sys/fs/cgroup/" + name;
    write(folder + "/memory.max", bytes_text(limit));
    write(folder + "/memory.current", bytes_text(charged));
    write(folder + "/memory.stat", "file " + bytes_text(charged) + "inactive_file " + bytes_text(cache / 4) +
                                       "active_file " + bytes_text(cache / 2) + "slab_reclaimable " +
                                       bytes_text(cache / 4));
  }
  [[nodiscard]] MachineLimits limits() const { return MachineLimits{path()}; }
};

TEST_CASE("every control group above a process bounds it, and caches are not use") {
  MadeUpMachine machine;
  CHECK(machine.limits().total_memory() == 8192 * mib);
  CHECK(machine.limits().available_memory() == 6144 * mib);

  machine.write("proc/self/cgroup", "0::/slice/job/step\n");
  machine.set_group("slice", 4000, 3900, 400);
  machine.write("sys/fs/cgroup/slice/job/memory.max", "max\n");
  machine.set_group("slice/job/step", 1000, 1000, 800);
  const std::vector<MemoryBound> bounds = machine.limits().memory_bounds();
  REQUIRE(bounds.size() == 3);
  CHECK(bounds[1].name == "the control group /slice");
  CHECK(bounds[2].used == 200 * mib);
  CHECK(machine.limits().total_memory() == 1000 * mib);
  CHECK(machine.limits().available_memory() == 500 * mib);
}

TEST_CASE("version 1 groups are found where they are mounted, also inside a container") {
  MadeUpMachine machine;
  machine.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc/job\n0::/\n");
  machine.write("proc/self/mountinfo",
                "30 25 0:26 / /proc rw - proc proc rw\n"
                "36 25 0:31 /docker/abc /groups/cpu ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
                "37 25 0:32 /docker/abc /groups/memory ro - cgroup cgroup rw,memory\n");
  machine.write("groups/cpu/cpu.cfs_quota_us", "150000\n");
  machine.write("groups/cpu/cpu.cfs_period_us", "100000\n");
  machine.write("groups/memory/memory.limit_in_bytes", "9223372036854771712\n");
  machine.write("groups/memory/job/memory.limit_in_bytes", bytes_text(1000));
  machine.write("groups/memory/job/memory.usage_in_bytes", bytes_text(990));
  machine.write("groups/memory/job/memory.kmem.usage_in_bytes", bytes_text(90));
  machine.write("groups/memory/job/memory.stat", "inactive_file 0\ntotal_inactive_file " + bytes_text(500) +
                                                     "total_active_file " + bytes_text(100));
  const std::vector<MemoryBound> bounds = machine.limits().memory_bounds();
  REQUIRE(bounds.size() == 2);
  CHECK(bounds[1].name == "the control group /docker/abc/job");
  CHECK(bounds[1].available() == 700 * mib);
  CHECK(machine.limits().cpu_quota() == 1.5);
  machine.write("groups/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK_FALSE(machine.limits().cpu_quota());
}

TEST_CASE("the monitor stops a real process near its group's limit, but not for page cache", "[MEMORY-1]") {
  MadeUpMachine machine;
  machine.write("proc/self/cgroup", "0::/job\n");
  machine.write("proc/meminfo", "MemTotal: 134217728 kB\nMemAvailable: 100663296 kB\n");
  MemoryMonitor monitor{std::nullopt, machine.limits()};
  const Mapping held{128 * mib};
  std::memset(held.data(), 1, held.size());
  const WorkerMemory self = task(getpid(), 0);

  machine.set_group("job", 512, 512, 300);
  CHECK(monitor.check({self}).empty());
  machine.set_group("job", 80'000, 79'990, 0);  // Far more would have to go than this process holds.
  CHECK(monitor.check({self}).empty());
  machine.set_group("job", 512, 500, 0);
  const std::vector<Victim> victims = monitor.check({self});
  REQUIRE(victims.size() == 1);
  CHECK(victims[0].bytes >= held.size());
  CHECK_THAT(victims[0].why, Contains("the control group /job had 500.0 MiB of its 512.0 MiB in use"));
}

}  // namespace
}  // namespace troupe::detail::memory_logic
