#include <troupe/compute/network.hpp>
#include <troupe/runtime/error.hpp>

#include "compute/rank_threads.hpp"

#include <catch2/catch.hpp>

#include <latch>
#include <random>

namespace troupe::compute {
namespace {

Tensor as_tensor(std::vector<float>& values) { return {values.data(), DType::F32, 1, values.size()}; }

std::vector<float> noise_for(Rank rank, std::size_t size) {
  std::minstd_rand random{rank.value + 1};
  std::vector<float> values(size);
  for (float& value : values) value = std::uniform_real_distribution<float>{-1, 1}(random);
  return values;
}

TEST_CASE("the network gives the bits that shared memory gives", "[NETWORK-1]") {
  const auto [ranks, shard_size] =
      GENERATE(table<std::size_t, std::size_t>({{1, 777}, {2, 0}, {2, 1}, {3, 777}, {5, 777}, {3, 700'001}}));
  CAPTURE(ranks, shard_size);
  const auto exchange = [size = ranks * shard_size](Collective& group) {
    std::vector<float> reduced = noise_for(group.rank(), size + 1);
    group.all_reduce(as_tensor(reduced));
    std::vector<float> in_place = noise_for(group.rank(), size);
    std::vector<float> shard(size / group.world().value);
    std::vector<float> gathered(size);
    group.reduce_scatter(as_tensor(in_place), as_tensor(shard));
    group.all_gather(as_tensor(shard), as_tensor(gathered));
    group.reduce_scatter(as_tensor(in_place), group.shard_of(as_tensor(in_place)));
    group.all_gather(group.shard_of(as_tensor(in_place)), as_tensor(in_place));
    return std::vector{reduced, gathered, in_place};
  };
  CHECK((testing::on_network_threads(ranks, exchange) == testing::on_rank_threads(ranks, exchange)));
}

TEST_CASE("an operation that runs behind returns before the other rank has come") {
  std::latch first_has_returned{1};
  const auto sums = testing::on_network_threads(2, [&](Collective& group) {
    std::vector<float> value{1};
    if (group.rank().value == 1) first_has_returned.wait();
    const Ticket ticket = group.run_next_behind();
    group.all_reduce(as_tensor(value));
    if (group.rank().value == 0) first_has_returned.count_down();
    group.finish(ticket);
    return value[0];
  });
  CHECK(sums == std::vector<float>{2, 2});
}

TEST_CASE("a silent rank is named after the timeout", "[NETWORK-2]") {
  const auto last_is_silent = [](Collective& group) {
    std::vector<float> values(4);
    if (group.rank().value == 0) group.all_reduce(as_tensor(values));
    return 0;
  };
  CHECK_THROWS_WITH(testing::on_network_threads(2, last_is_silent, std::chrono::seconds{1}),
                    "rank 1 has not answered within 1000 ms");
}

TEST_CASE("a rank that has hung up is named long before the timeout", "[NETWORK-2]") {
  NetworkSeat first{"127.0.0.1", {0}, {2}, std::chrono::hours{1}};
  NetworkSeat second{"localhost", {1}, {2}, std::chrono::hours{1}};
  const std::vector introductions{first.introduction(), second.introduction()};
  auto joining = std::async(std::launch::async, [&] { return second.join(introductions); });
  const auto survivor = first.join(introductions);
  joining.get().reset();
  std::vector<float> values(1'000'000);
  for (int call = 0; call < 2; ++call) {
    CHECK_THROWS_WITH(survivor->all_reduce(as_tensor(values)), Catch::StartsWith("rank 1 has died or left"));
  }
}

TEST_CASE("a rank that never connects is named after the timeout") {
  NetworkSeat first{"127.0.0.1", {0}, {2}, std::chrono::milliseconds{200}};
  const std::string gone = NetworkSeat{"127.0.0.1", {1}, {2}, std::chrono::seconds{1}}.introduction();
  CHECK_THROWS_WITH(first.join(std::vector{first.introduction(), gone}),
                    Catch::StartsWith("rank 1 cannot be reached"));
}

TEST_CASE("over the network too, ranks that disagree about an operation are told so") {
  const auto messages = testing::on_network_threads(2, [](Collective& group) -> std::string {
    std::vector<float> values(group.rank().value + 1);
    try {
      group.all_reduce(as_tensor(values));
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  });
  // The first to find out hangs up, which may be all that the other learns.
  CHECK_THAT(messages[0] + messages[1], Catch::Contains("different sizes"));
  CHECK(std::ranges::count(messages, "") == 0);
}

TEST_CASE("an address leads to its interface") {
  CHECK(interface_of("127.0.0.1") == "lo");
  CHECK_THROWS_WITH(interface_of("192.0.2.1"), Catch::Contains("no interface of this machine has 192.0.2.1"));
}

}  // namespace
}  // namespace troupe::compute
