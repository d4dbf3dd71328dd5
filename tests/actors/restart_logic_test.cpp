// When the head restarts an actor, on a clock and a transport of the test's own.

#include <catch2/catch.hpp>

#include "actors/bench.hpp"
#include "head/actor_directory.hpp"

namespace troupe::detail::restart_logic {
namespace {

using namespace std::chrono_literals;

/// A directory with one actor, whose placement actor and workers the test plays.
struct OneActor final : Receiver {
  explicit OneActor(int restarts, std::vector<SentArgument> arguments = {}) {
    directory.add_job({some_driver}, 10s, {});
    DeclareActor declaration;
    declaration.actor = actor;
    declaration.spec.job = {some_driver};
    declaration.spec.restarts = restarts;
    directory.on(some_driver, declaration);
    directory.on(some_driver, FollowActor{actor});
    directory.on(some_driver, LaunchActor{.actor = actor, .arguments = std::move(arguments)});
  }

  void on_frame(const Frame& /*frame*/) override {}
  void on_time() override { directory.on_time(); }

  /// Waits for the directory to ask for a worker, and returns how long that took.
  std::chrono::milliseconds await_request() {
    for (auto waited = 0ms; waited < 1min; waited += 50ms) {
      if (const std::vector<RequestLease> asked = bench.take<RequestLease>(); !asked.empty()) {
        request = asked.at(0).request;
        return waited;
      }
      bench.advance(*this, 50ms);
    }
    FAIL("the actor was not restarted");
    return {};
  }

  std::chrono::milliseconds give_worker() {
    const std::chrono::milliseconds waited = await_request();
    worker.slot = Slot{static_cast<std::uint32_t>(worker.slot) + 2};
    LeaseGranted granted;
    granted.request = request;
    granted.worker = worker;
    directory.on(placement_address, granted);
    incarnation = bench.take<HostActor>().at(0).incarnation;
    return waited;
  }

  void construct() {
    directory.on(worker, ActorProgress{incarnation, false});
    directory.on(worker, ActorHosted{incarnation});
  }
  void fail_to_construct(ErrorCode code = ErrorCode::TaskFailed) {
    directory.on(worker, ActorHosted{incarnation, Failure{code, "no database"}});
  }
  void crash() { directory.on_death({.process = worker, .report = "it crashed"}, bench.now()); }

  /// Empty while the actor is not dead.
  std::string cause_of_death() {
    for (const ActorState& state : bench.take<ActorState>()) {
      if (state.dead) return state.cause.value_or(Failure{}).message;
    }
    return {};
  }

  Bench bench{head_address};
  Watcher watcher{bench};
  ActorDirectory directory{bench, bench, watcher, {}, 5min};
  ObjectId actor{some_driver, 1};
  Address worker{head_node, Slot{3000}};
  RequestId request{};
  Incarnation incarnation;
};

TEST_CASE("the pause before a restart grows over failures in a row, up to a cap", "[ACTOR-3]") {
  const bool constructor_throws = GENERATE(false, true);
  OneActor one{100};
  one.give_worker();
  one.construct();
  one.crash();
  for (const int pause : {0, 100, 200, 400, 800, 1600, 3200, 6400, 10'000, 10'000}) {
    CHECK(one.give_worker().count() == pause);
    if (constructor_throws) {
      one.fail_to_construct();
    } else {
      one.construct();
      one.crash();
    }
  }
  one.give_worker();
  one.construct();
  one.directory.on(one.worker, ActorProgress{one.incarnation, true});
  one.crash();
  CHECK(one.give_worker() == 0ms);
  CHECK(one.cause_of_death().empty());
}

TEST_CASE("a worker of the first release is restarted at once each time that it was constructed",
          "[ACTOR-3]") {
  OneActor one{100};
  for (int life = 0; life < 4; ++life) {
    CHECK(one.give_worker() == 0ms);
    one.directory.on(one.worker, ActorHosted{one.incarnation});
    one.crash();
  }
}

TEST_CASE("a restart that fails spends a restart") {
  OneActor one{2};
  one.give_worker();
  one.construct();
  one.crash();

  SECTION("if the constructor throws") {
    one.give_worker();
    one.fail_to_construct(GENERATE(ErrorCode::TaskFailed, ErrorCode::Unschedulable, ErrorCode::OwnerDied));
  }
  SECTION("if no worker starts") {
    for (int attempt = 0; attempt < 3; ++attempt) {
      one.await_request();
      one.directory.on(placement_address, LeaseRefused{one.request, {ErrorCode::WorkerDied, "no program"}});
    }
  }
  CHECK(one.cause_of_death().empty());
  CHECK(one.give_worker() == 100ms);
  one.fail_to_construct();
  CHECK_THAT(one.cause_of_death(), Catch::Contains("could not be constructed after 2 restarts: no database"));
}

TEST_CASE("an actor ends at once if another attempt is pointless") {
  OneActor one{100, {{.value = {.references = {ObjectId{some_driver, 2}}}}}};
  one.give_worker();

  SECTION("its first constructor throws") { one.fail_to_construct(); }
  SECTION("its arguments are gone") {
    one.construct();
    one.crash();
    one.give_worker();
    one.fail_to_construct(ErrorCode::OwnerDied);
  }
  CHECK_THAT(one.cause_of_death(), Catch::Contains("no database"));
}

}  // namespace
}  // namespace troupe::detail::restart_logic
