#include "pool/router.hpp"

#include <catch2/catch.hpp>

namespace troupe::train {
namespace {

TEST_CASE("the router prefers a replica that holds the prefix, unless it is much busier or locality is off") {
  const auto choose = [](const std::vector<ReplicaView>& replicas, bool locality = true) {
    return choose_replica(replicas, 10, locality);
  };
  CHECK(choose({{true, 1, 0}, {true, 3, 8}}) == 1);
  CHECK(choose({{true, 1, 0}, {true, 3, 8}}, false) == 0);
  CHECK(choose({{true, 1, 0}, {true, 9, 8}}) == 0);
  CHECK(choose({{true, 1, 0}, {true, 3, 1}}) == 0);
  CHECK(choose({{true, 3, 0}, {false, 0, 10}}) == 0);
  CHECK(!choose({{false, 0, 0}}));
}

TEST_CASE("a replica is known by whole pages of its recent prompts, for one adapter") {
  const auto hashes = [](std::int32_t token, std::size_t length, const std::string& adapter = "") {
    return prefix_hashes({.prompt = std::vector(length, token), .adapter = adapter});
  };
  RecentPrefixes recent{8};
  recent.remember(hashes(1, 40));
  CHECK(recent.count_known(hashes(1, 100)) == 2);
  CHECK(recent.count_known(hashes(1, 100, "other")) == 0);
  for (std::int32_t token = 2; token < 6; ++token) recent.remember(hashes(token, 40));
  CHECK(recent.count_known(hashes(1, 100)) == 0);
  CHECK(recent.count_known(hashes(5, 100)) == 2);
}

}  // namespace
}  // namespace troupe::train
