#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <catch2/catch.hpp>
#include <utility>

#include "compute/rank_threads.hpp"
#include "network/operation_thread.hpp"

namespace troupe::compute {
namespace {

TEST_CASE("no rank writes a box that another still reads", "[EXCHANGE-1]") {
  const std::size_t ranks = GENERATE(2U, 3U);
  const std::size_t shard_size = GENERATE(5U, 140'001U);
  const std::size_t rounds = shard_size < 100 ? 200 : 3;
  const auto wrong_rounds = testing::on_rank_threads(ranks, [&](Collective& group) {
    int wrong = 0;
    for (std::size_t round = 1; round <= rounds; ++round) {
      std::vector<float> values(ranks * shard_size, static_cast<float>(round));
      const Tensor whole{values.data(), DType::F32, 1, values.size()};
      group.all_reduce(whole);
      group.reduce_scatter(whole, group.shard_of(whole));
      group.all_gather(group.shard_of(whole), whole);
      wrong +=
          std::ranges::count(values, static_cast<float>(round * ranks * ranks)) == std::ssize(values) ? 0 : 1;
    }
    return wrong;
  });
  CHECK(wrong_rounds == std::vector<int>(ranks));
}

TEST_CASE("a rank hands values to its network thread, works meanwhile, and gets them or the failure back") {
  std::vector<int> values(100);
  OperationThread thread;
  Ticket previous = thread.queue([&] { ++values[0]; });
  for (std::size_t i = 1; i < values.size(); ++i) {
    values[i] = static_cast<int>(i);
    thread.await(std::exchange(previous, thread.queue([&values, i] { ++values[i]; })));
    REQUIRE(values[i - 1] == static_cast<int>(i));
  }
  thread.queue([] { throw PeerLost{"a rank has died"}; });
  const Ticket dropped = thread.queue([&] { values[0] = -1; });
  CHECK_THROWS_AS(thread.await(dropped), PeerLost);
  CHECK(values[0] == 1);
}

}  // namespace
}  // namespace troupe::compute
