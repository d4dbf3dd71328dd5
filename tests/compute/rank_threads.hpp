#pragma once

#include <troupe/compute/network.hpp>
#include <troupe/compute/shared_memory.hpp>

#include <deque>
#include <future>
#include <type_traits>
#include <vector>

namespace troupe::testing {

/// Calls `body(Collective&)` on one thread for each rank of a new group, and returns the results in rank
/// order. Catch2's assertions are not for threads, so check the results afterwards.
template <class Body>
auto on_rank_threads(std::size_t ranks, const Body& body) {
  using Result = std::invoke_result_t<Body, compute::Collective&>;
  const compute::SharedMemoryGroup group{compute::WorldSize{ranks}};
  std::vector<std::future<Result>> running;
  running.reserve(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    running.push_back(std::async(std::launch::async, [&group, &body, rank] {
      return body(*compute::SharedMemoryGroup::join(group.address(), {rank}, std::chrono::minutes{2}));
    }));
  }
  std::vector<Result> results;
  results.reserve(ranks);
  for (auto& result : running) results.push_back(result.get());
  return results;
}

/// The same, over loopback TCP. No rank hangs up before all are done.
template <class Body>
auto on_network_threads(std::size_t ranks, const Body& body,
                        std::chrono::milliseconds timeout = std::chrono::minutes{2}) {
  using Result = std::invoke_result_t<Body, compute::Collective&>;
  std::deque<compute::NetworkSeat> seats;
  std::vector<std::string> introductions(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    introductions[rank] =
        seats.emplace_back("127.0.0.1", compute::Rank{rank}, compute::WorldSize{ranks}, timeout)
            .introduction();
  }
  std::vector<std::unique_ptr<compute::Collective>> groups(ranks);
  std::vector<std::future<Result>> running(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    running[rank] = std::async(std::launch::async, [&, rank] {
      groups[rank] = seats[rank].join(introductions);
      return body(*groups[rank]);
    });
  }
  std::vector<Result> results;
  results.reserve(ranks);
  for (auto& result : running) results.push_back(result.get());
  return results;
}

}  // namespace troupe::testing
