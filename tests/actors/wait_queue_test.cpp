#include "head/wait_queue.hpp"

#include <catch2/catch.hpp>
#include <list>
#include <random>

namespace troupe::detail {
namespace {

TEST_CASE("a line finds the same request as a scan, in few steps", "[PLACE-5]") {
  std::mt19937 random{GENERATE(range(0U, 3U))};
  WaitLine line{{}};
  std::list<WaitingRequest> requests;
  for (int step = 0; step < 3000; ++step) {
    if (requests.empty() || random() % 5 < (step < 2000 ? 4 : 0)) {
      const auto memory = static_cast<std::int64_t>(random() % 1000);
      line.add(requests.emplace_back(WaitingRequest{.needs = {{.memory = memory}}}));
    } else {
      const auto leaving =
          std::next(requests.begin(), static_cast<std::ptrdiff_t>(random() % requests.size()));
      line.remove(*leaving);
      requests.erase(leaving);
    }
    const Amounts room{.memory = static_cast<std::int64_t>(random() % 20)};
    const std::size_t from = random() % 500;
    int steps = 0;
    const WaitingRequest* found = line.first(from, [&](std::span<const Amounts> needs) {
      ++steps;
      return room.covers(needs[0]);
    });
    const auto scanned = std::ranges::find_if(requests, [&](const WaitingRequest& request) {
      return request.slot >= from && room.covers(request.needs[0]);
    });
    REQUIRE(found == (scanned == requests.end() ? nullptr : &*scanned));
    REQUIRE(steps < 40);
    REQUIRE(line.empty() == requests.empty());
  }
}

}  // namespace
}  // namespace troupe::detail
