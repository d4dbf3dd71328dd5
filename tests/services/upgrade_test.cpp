// This program meets, and replaces, an actor of older_build.cpp.

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>

#include <atomic>
#include <thread>

#include "actors/harness.hpp"

namespace troupe::testing::upgrades {
namespace {

struct Session {
  std::optional<std::chrono::seconds> lifetime;
  std::string user;
};

struct Move {
  int to = 0;
  int from = 0;
  MSGPACK_DEFINE(to, from)
};

enum class Start : std::uint8_t { Well, Throwing, Crashing };

struct Store {
  explicit Store(Start start) {
    if (start == Start::Throwing) throw std::runtime_error{"the new build is broken"};
    if (start == Start::Crashing) die();
  }
  [[nodiscard]] int version() const { return 2; }
  std::size_t put(const Session& session) {
    sessions[session.user] = session;
    return ++puts;
  }
  [[nodiscard]] Session find(const std::string& user) const { return sessions.at(user); }
  [[nodiscard]] int move(Move move) const { return move.to - move.from; }
  void block(Context& context, std::chrono::milliseconds time) const { context.sleep(time); }
  [[nodiscard]] std::size_t size() const { return sessions.size(); }

  DurableMap<std::string, Session> sessions;
  std::size_t puts = 0;
};

const Registration registration{[](Registry& code) {
  code.add_actor<Store, Start>("Store")
      .keep<&Store::sessions>()
      .keep<&Store::puts>()
      .add<&Store::version>("version")
      .add<&Store::put>("put")
      .add<&Store::find>("find")
      .add<&Store::move>("move")
      .add<&Store::block>("block")
      .add<&Store::size>("size");
}};

const ActorOptions store_options{.name = "store", .detached = true, .durable = true};

struct WithOlderStore {
  WithOlderStore() { run_older_build(); }

  void run_older_build() const {
    const std::string path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("older-build");
    detail::Spawn spawn{path, {path}, detail::current_environment()};
    spawn.set_variable("TROUPE_ADDRESS", runtime->address());
    spawn.set_variable("TROUPE_TOKEN", "t");
    detail::Child older{spawn};
    REQUIRE(older.await_exit(60'000));
    REQUIRE(older.finish() == "exited with status 0");
  }
  Runtime start() {
    return start_head(registered_code(),
                      {.network = {.token = "t"}, .state_folder = folder / "head", .log = log.sink()});
  }
  [[nodiscard]] Actor<Store> store() const { return runtime->find_actor<Store>("store").value(); }

  ScratchFolder folder;
  CapturedLog log;
  std::optional<Runtime> runtime = start();
};

TEST_CASE_METHOD(WithOlderStore, "two builds share what they agree on, and refuse the rest", "[SCHEMA-1]") {
  const Actor<Store> store = runtime->get_or_spawn<Store>(store_options, Start::Well);
  log.await("the actor 'store' exists already, and runs another build");
  CHECK(store.call<&Store::version>().get() == 1);
  CHECK(store.call<&Store::put>(Session{5s, "newer"}).get() == 2);
  const Session found = store.call<&Store::find>("newer").get();
  CHECK(found.user == "newer");
  CHECK_FALSE(found.lifetime);
  CHECK_THAT(message_of<TypeMismatch>([&] { store.call<&Store::move>(Move{2, 1}).get(); }),
             Contains("has the fields (to, from) in the caller, and (from, to) in the worker"));
  CHECK_THROWS_AS(store.call<&Store::size>().get(), Unregistered);
}

TEST_CASE_METHOD(WithOlderStore, "a new build takes over an actor and its state, and no call is lost",
                 "[ACTOR-4]") {
  const Actor<Store> old_handle = store();
  const Future<Restart> restart = old_handle.next_restart();
  std::atomic<bool> is_upgraded = false;
  std::vector<Future<std::size_t>> puts;
  std::thread caller{[&] {
    for (int after = 0; after < 100; after += is_upgraded ? 1 : 0) {
      puts.push_back(old_handle.call<&Store::put>(Session{.user = std::to_string(puts.size())}));
      if (puts.size() > 1000) wait(std::vector{puts[puts.size() - 1000]});
    }
  }};
  CHECK_NOTHROW(runtime->upgrade<Store>(store_options, Start::Well));
  is_upgraded = true;
  caller.join();
  std::size_t in_order = 0;
  for (const std::size_t count : get_all(puts)) in_order += count == in_order + 2 ? 1 : 0;
  CHECK(in_order == puts.size());
  CHECK(old_handle.call<&Store::version>().get() == 2);
  CHECK(old_handle.call<&Store::size>().get() == puts.size() + 1);
  CHECK_THAT(restart.get().cause, Contains("was upgraded"));

  run_older_build();  // It still works, against the new actor.
  runtime.reset();
  runtime = start();
  CHECK(store().call<&Store::version>().get() == 2);
  CHECK(store().call<&Store::find>("older").get().user == "older");
}

TEST_CASE_METHOD(WithOlderStore, "if the new build cannot start, the old one goes on") {
  ActorOptions options = store_options;
  const auto [start, gpus, cause] =
      GENERATE(table<Start, int, const char*>({{Start::Throwing, 0, "the new build is broken"},
                                               {Start::Crashing, 0, "crashed"},
                                               {Start::Well, 1000, "cannot be placed"}}));
  options.gpus = gpus;
  const Start chosen = start;
  CHECK_THAT(message_of<Error>([&] { runtime->upgrade<Store>(options, chosen); }),
             Contains("the old build goes on") && Contains(cause));
  CHECK(store().call<&Store::version>().get() == 1);
  CHECK(store().call<&Store::put>(Session{}).get() == 2);
}

TEST_CASE("an upgrade that finds no actor waits for the new one to start") {
  const Runtime runtime = cluster_with({1});
  const ActorOptions options{.name = "new", .detached = true};
  CHECK_THAT(message_of<ActorDied>([&] { runtime.upgrade<Store>(options, Start::Throwing); }),
             Contains("the new build is broken"));
  CHECK(runtime.upgrade<Store>(options, Start::Well).call<&Store::version>().get() == 2);
}

TEST_CASE("a group is upgraded member by member, and not by its name alone") {
  const Runtime runtime = cluster_with({1});
  const ActorOptions options{.name = "stores", .detached = true};
  const ActorGroup<Store> group = spawn_group<Store>(runtime, 2, options, Start::Well);
  group.gather<&Store::version>();
  CHECK_THAT(message_of<InvalidArgument>([&] { runtime.upgrade<Store>(options, Start::Well); }),
             Contains("upgrade_group"));
  CHECK(upgrade_group<Store>(runtime, 2, options, Start::Well).size() == 2);
  for (const Actor<Store>& member : group.members())
    CHECK_THAT(member.next_restart().get().cause, Contains("was upgraded"));
}

TEST_CASE_METHOD(WithOlderStore, "an upgrade gives up on a call that does not end, and names it") {
  const Future<void> blocked = store().call<&Store::block>(std::chrono::milliseconds{1h});
  const Future<int> queued = store().call<&Store::version>();
  REQUIRE(eventually([&] { return !wait(std::vector{queued}, 1, 100ms).pending.empty(); }));
  CHECK_THAT(message_of<Timeout>([&] { runtime->upgrade<Store>(store_options, Start::Well); }),
             Contains("Store.block was still running"));
  blocked.cancel();
  CHECK(queued.get() == 1);
  CHECK_THAT(message_of<InvalidArgument>(
                 [&] { runtime->upgrade<Store>({.name = "store", .detached = true}, Start::Well); }),
             Contains("it is durable"));
}

}  // namespace
}  // namespace troupe::testing::upgrades
