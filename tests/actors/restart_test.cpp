// Actors whose restart does not succeed at the first attempt.

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>

#include "actors/harness.hpp"

namespace troupe::testing::restarts {
namespace {

/// Its constructor throws in its second and third life.
struct Flaky {
  explicit Flaky(const std::string& lives) : life{mark(lives)} {
    if (life == 2 || life == 3) throw std::runtime_error{"the database is away"};
  }
  int which_life() const { return life; }
  void crash() const { die(); }
  int life;
};

const Registration registration{[](Registry& code) {
  code.add_actor<Flaky, std::string>("Flaky")
      .add<&Flaky::which_life>("which_life")
      .add<&Flaky::crash>("crash");
}};

HeadOptions head_in(const ScratchFolder& folder) {
  return {.network = {.token = "t"}, .node = {.cpus = 1}, .state_folder = folder / "head"};
}

TEST_CASE("an actor outlasts a constructor that throws in a restart, and its program is told", "[ACTOR-3]") {
  const ScratchFolder folder;
  CapturedLog log;
  const Runtime runtime = cluster_with({1}, {.log = log.sink()});
  const auto flaky = runtime.spawn<Flaky>({.restarts = 10, .shared_worker = GENERATE(false, true)},
                                          (folder / "lives").string());
  CHECK_THROWS_AS(flaky.call<&Flaky::crash>().get(), ActorDied);
  CHECK(flaky.call<&Flaky::which_life>().get() == 4);
  CHECK_THAT(log.await("the actor Flaky restarts in 0.1 s").text, Contains("the database is away"));
  log.await("the actor Flaky restarts in 0.2 s");
}

TEST_CASE("a detached actor outlasts a constructor that throws in a new cluster") {
  const ScratchFolder folder;
  start_head(registered_code(), head_in(folder))
      .spawn<Flaky>({.name = "kept", .detached = true, .restarts = 10}, (folder / "lives").string())
      .call<&Flaky::which_life>()
      .get();
  const Runtime runtime = start_head(registered_code(), head_in(folder));
  CHECK(runtime.find_actor<Flaky>("kept").value().call<&Flaky::which_life>().get() == 4);
}

TEST_CASE("the cluster's log says why a detached actor is gone") {
  const ScratchFolder folder;
  CapturedLog log;
  const Runtime runtime = cluster_with({1}, {.log = log.sink()});
  const auto flaky = runtime.spawn<Flaky>(
      {.name = "till", .name_space = "shop", .detached = true, .restarts = 1}, (folder / "lives").string());
  CHECK_THROWS_AS(flaky.call<&Flaky::crash>().get(), ActorDied);
  flaky.death().get();
  const auto is_last_word = [](const LogRecord& record) {
    return record.text.find("the detached actor 'shop/till' is gone for good") != std::string::npos &&
           record.text.find("the database is away") != std::string::npos;
  };
  CHECK(eventually([&] {
    runtime.warn("a node's lines are passed on before each warning");
    return std::ranges::any_of(log.records(), is_last_word);
  }));
}

TEST_CASE("a detached actor waits for the only node that can take it") {
  const ScratchFolder folder;
  const Runtime runtime = start_head(registered_code(), head_in(folder));
  const MemberOptions with_disk{.head = runtime.address(),
                                .network = {.token = "t"},
                                .node = {.cpus = 1, .labels = {{"disk", "a"}}},
                                .state_folder = folder / "member"};
  std::optional<Member> member{std::in_place, registered_code(), with_disk};
  for (int life = 1; life <= 3; ++life) mark(folder / "lives");
  const auto flaky =
      runtime.spawn<Flaky>({.name = "db", .detached = true, .labels = {{"disk", "a"}}, .restarts = 1},
                           (folder / "lives").string());
  CHECK(flaky.call<&Flaky::which_life>().get() == 4);
  member.reset();
  REQUIRE(eventually([&] { return !list_allocations(runtime).pending.empty(); }));
  CHECK_THAT(list_allocations(runtime).pending.at(0).why, Contains("waits for a node to join"));
  member.emplace(registered_code(), with_disk);
  CHECK(flaky.call<&Flaky::which_life>().get() == 5);
}

}  // namespace
}  // namespace troupe::testing::restarts
