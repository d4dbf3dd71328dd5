#pragma once

#include <troupe/troupe.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

#include "measure.hpp"

namespace troupe::bench {

inline int increment(int value) { return value + 1; }

inline int first_byte(const Array<std::uint8_t>& bytes) { return bytes[0]; }

inline void take_time(int microseconds) {
  std::this_thread::sleep_for(std::chrono::microseconds{microseconds});
}

inline std::uint64_t compute(int steps) {
  std::uint64_t state = 1;
  for (int i = 0; i < steps; ++i) state = (state * 6364136223846793005U) ^ (state >> 31U);
  return state;
}

inline void wait_for_cancel(Context& context) {
  while (!context.cancelled()) take_time(200);
}

/// Makes `count` calls, and waits for `at_once` of those that are left until none is.
inline void wait_in_loop(Context& context, int count, std::size_t at_once) {
  std::vector<Future<int>> pending;
  pending.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) pending.push_back(context.call<increment>(i));
  while (!pending.empty()) pending = wait(pending, std::min(at_once, pending.size())).pending;
}

/// A tree of tasks, each of which waits for its children.
inline void recurse(Context& context, int depth, int children) {
  std::vector<Future<void>> futures;
  for (int i = 0; i < children && depth > 0; ++i)
    futures.push_back(context.call<recurse>(depth - 1, children));
  get_all(futures);
}

struct Counter {
  std::int64_t total = 0;
  std::int64_t add(int amount) { return total += amount; }
};

struct KeyedCounts {
  void fill(int keys) {
    for (int key = 0; key < keys; ++key) counts[key] = 1;
  }
  std::int64_t add(int key) { return ++counts[key]; }
  DurableMap<int, std::int64_t> counts;
};

/// Calls `make_call(i)` `count` times, then waits for all the results.
template <class MakeCall>
void pipelined(int count, MakeCall make_call) {
  std::vector<decltype(make_call(0))> futures;
  futures.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) futures.push_back(make_call(i));
  get_all(futures);
}

/// The workloads that benchmarks/peers/ray_core.py runs on Ray, and calls between two nodes.
Figures measure_core(const Registry& code);

/// Adds the rows of `measure_core` that compare a link with and without TLS.
void measure_encryption(const Registry& code, Figures& figures);

/// Balance, idleness and growth, which have no peer.
Figures measure_scale(const Registry& code);

/// Durable calls beside SQLite's own commits, a topic, and groups.
Figures measure_services(const Registry& code);

/// How soon a killed head serves again, with 60 nodes and 2,000 live actors.
Figures measure_restart(const Registry& code);

/// What the record of calls costs, and the sampling of an idle cluster.
Figures measure_monitoring(const Registry& code);

/// The real placement actor, with 1,000 simulated nodes.
Figures measure_placement();

}  // namespace troupe::bench
