// TROUPE_SEEDS=FIRST-LAST picks other seeds. A single seed, TROUPE_SEEDS=N, is replayed with every message
// printed: its time, sender, receiver, kind and first words.

#include <catch2/catch.hpp>
#include <cstdlib>
#include <iostream>

#include "simulation/world.hpp"

namespace troupe::detail::simulation {
namespace {

TEST_CASE("under faults, resources add up, futures settle once, actors have one copy and nothing leaks",
          "[LEASE-1][OBJECT-1][OBJECT-2][OBJECT-3][ACTOR-1][ACTOR-2][TASK-2][LINK-3][HEAD-1][HEAD-2]"
          "[ACTOR-4][DURABLE-1][DURABLE-2][DURABLE-3]") {
  const char* chosen = std::getenv("TROUPE_SEEDS");
  const std::string seeds = chosen != nullptr ? chosen : "0-199";
  const std::uint64_t first = std::stoull(seeds);
  const std::uint64_t last = std::stoull(seeds.substr(seeds.find('-') + 1));
  REQUIRE(first <= last);
  std::map<std::string, std::uint64_t> counts;
  std::string violations;
  std::uint64_t digest = 0;
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    const Outcome outcome = World{seed, first == last}.run();
    if (!outcome.violation.empty())
      violations += "seed " + std::to_string(seed) + ": " + outcome.violation + "\n";
    for (const auto& [what, count] : outcome.counts) counts[what] += count;
    digest ^= outcome.digest;
  }
  std::cout << violations;
  CHECK(violations.empty());
  if (chosen != nullptr) {
    for (const auto& [what, count] : counts) std::cout << count << '\t' << what << '\n';
    std::cout << "digest of all messages: " << digest << '\n';
    return;
  }
  CHECK(std::ranges::count_if(counts, [](const auto& entry) { return entry.first.starts_with("faults"); }) ==
        17);
  for (const char* what :
       {"results checked", "actors restarted", "blocks found lost", "leases lent", "workers kept as owners",
        "workers paused", "tasks handed back", "failures: Timeout", "journals replayed", "snapshots taken",
        "durable writes acknowledged", "actors stopped cleanly", "upgrades"}) {
    CAPTURE(what);
    CHECK(counts[what] >= 20);
  }
  CHECK(counts["calls served without the head"] > 0);
}

TEST_CASE("a seed replays exactly") {
  const auto digest_of = [](std::uint64_t seed) { return World{seed, false}.run().digest; };
  std::map<std::uint64_t, std::uint64_t> seeds_by_digest;
  for (std::uint64_t seed = 0; seed < 10; ++seed) seeds_by_digest[digest_of(seed)] = seed;
  CHECK(seeds_by_digest.size() == 10);
  for (const auto& [digest, seed] : seeds_by_digest) CHECK(digest_of(seed) == digest);
}

}  // namespace
}  // namespace troupe::detail::simulation
