#include <algorithm>
#include <catch2/catch.hpp>

#include "compute/rank_threads.hpp"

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

}  // namespace
}  // namespace troupe::compute
