#include <troupe/compute/shared_memory.hpp>
#include <troupe/runtime/error.hpp>

#include "compute/rank_threads.hpp"

#include <sys/wait.h>
#include <unistd.h>
#include <catch2/catch.hpp>

#include <algorithm>
#include <csignal>

namespace troupe::compute {
namespace {

using namespace std::chrono_literals;

Tensor tensor_of(std::vector<float>& values) { return {values.data(), DType::F32, 1, values.size()}; }

/// Whole numbers, so that sums are exact in any order.
std::vector<float> multiples(std::size_t size, std::size_t factor) {
  std::vector<float> values(size);
  for (std::size_t i = 0; i < size; ++i) values[i] = static_cast<float>((i % 1009 + 1) * factor);
  return values;
}

TEST_CASE("ranks sum and gather tensors of any size", "[EXCHANGE-1]") {
  const std::size_t ranks = GENERATE(1U, 2U, 3U, 5U);
  const std::size_t shard_size = GENERATE(0U, 1U, 777U, 140'001U);
  CAPTURE(ranks, shard_size);
  const std::size_t size = ranks * shard_size;
  const auto results = testing::on_rank_threads(ranks, [&](Collective& group) {
    std::vector<float> reduced = multiples(size + 1, group.rank().value + 1);
    group.all_reduce(tensor_of(reduced));
    std::vector<float> in_place = multiples(size, group.rank().value + 1);
    std::vector<float> shard(shard_size);
    std::vector<float> gathered(size);
    group.reduce_scatter(tensor_of(in_place), tensor_of(shard));
    group.all_gather(tensor_of(shard), tensor_of(gathered));
    group.reduce_scatter(tensor_of(in_place), group.shard_of(tensor_of(in_place)));
    group.all_gather(group.shard_of(tensor_of(in_place)), tensor_of(in_place));
    return std::vector{reduced, gathered, in_place};
  });
  const std::size_t factor = ranks * (ranks + 1) / 2;
  const std::vector expected{multiples(size + 1, factor), multiples(size, factor), multiples(size, factor)};
  CHECK(std::ranges::count(results, expected) == std::ssize(results));
}

TEST_CASE("a killed rank is named long before the timeout", "[EXCHANGE-2]") {
  const SharedMemoryGroup group{WorldSize{2}};
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const auto doomed = SharedMemoryGroup::join(group.address(), Rank{1}, 1h);
    kill(getpid(), SIGKILL);
  }
  const auto survivor = SharedMemoryGroup::join(group.address(), Rank{0}, 1h);
  std::vector<float> values(4);
  CHECK_THROWS_WITH(survivor->all_reduce(tensor_of(values)), "rank 1 has died or left its group");
  CHECK_THROWS_AS(survivor->all_reduce(tensor_of(values)), PeerLost);
  CHECK(waitpid(child, nullptr, 0) == child);
}

TEST_CASE("a rank that never comes is named after the timeout") {
  const SharedMemoryGroup group{WorldSize{2}};
  std::vector<float> values(4);
  CHECK_THROWS_WITH(SharedMemoryGroup::join(group.address(), Rank{1}, 10ms)->all_reduce(tensor_of(values)),
                    "rank 0 has not answered within 10 ms");
}

TEST_CASE("ranks that disagree about an operation are told so") {
  const auto disagree = [](Collective& group) {
    std::vector<float> values(group.rank().value + 1);
    group.all_reduce(tensor_of(values));
    return values;
  };
  CHECK_THROWS_WITH(testing::on_rank_threads(2, disagree), Catch::Contains("different sizes"));
}

TEST_CASE("a group cannot be joined twice, past its size or after its end") {
  std::string address;
  {
    const SharedMemoryGroup group{WorldSize{2}};
    address = group.address();
    const auto first = SharedMemoryGroup::join(address, Rank{0}, 1s);
    CHECK_THROWS_AS(SharedMemoryGroup::join(address, Rank{0}, 1s), AlreadyExists);
    CHECK_THROWS_AS(SharedMemoryGroup::join(address, Rank{2}, 1s), InvalidArgument);
  }
  const SharedMemoryGroup same_descriptor{WorldSize{2}};
  CHECK_THROWS_AS(SharedMemoryGroup::join(address, Rank{1}, 1s), PeerLost);
}

}  // namespace
}  // namespace troupe::compute
