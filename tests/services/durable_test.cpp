#include <troupe/actors/cluster.hpp>

#include <unistd.h>

#include <fstream>

#include "actors/harness.hpp"
#include "support/small_disk.hpp"

namespace troupe::testing::durable {
namespace {

struct Account {
  long deposit(long amount) { return balances["main"] += amount; }
  /// The first time, it dies with half of its work done.
  long deposit_in_halves(Context& context, const std::string& lives) {
    deposit(1);
    context.sleep(50ms);
    if (mark(lives) == 1) die();
    return deposit(1);
  }
  void refuse(long amount) {
    deposit(amount);
    throw std::runtime_error{"refused"};
  }
  void note(const std::string& key, std::size_t bytes) { notes[key].assign(bytes, 'n'); }
  void forget(const std::string& key) { key.empty() ? notes.clear() : static_cast<void>(notes.erase(key)); }
  [[nodiscard]] std::string keys() const {
    std::string all;
    for (const auto& [key, text] : notes) all += key;
    return all;
  }
  void count_up(Yield<long>& yield, bool changes) {
    for (int i = 0; i < 100; ++i) yield(deposit(changes ? 1 : 0));
  }
  /// These two go on writing through one reference.
  void spell(Yield<int>& yield) {
    std::string& word = notes["word"];
    for (const char letter : {'a', 'b', 'c'}) yield((word += letter).front());
  }
  void spell_slowly(Context& context, const std::string& gate) {
    std::string& word = notes["word"];
    while (list_states(context).empty()) context.sleep(1ms);
    word = "abc";
    mark(gate);
    context.sleep(1h);
  }
  [[nodiscard]] std::string word() const { return notes.at("word"); }
  void deposit_later(Context& context) const { context.after<&Account::deposit>(0s, 100); }
  [[nodiscard]] int pid() const { return getpid(); }

  std::map<std::string, long> balances{{"main", 0}};
  DurableMap<std::string, std::string> notes;
};

struct Unkept {};

const Registration registration{[](Registry& code) {
  code.add_actor<Unkept>("Unkept");
  code.add_actor<Account>("Account")
      .keep<&Account::balances>()
      .keep<&Account::notes>()
      .add<&Account::deposit>("deposit")
      .add<&Account::deposit_in_halves>("deposit_in_halves")
      .add<&Account::refuse>("refuse")
      .add<&Account::note>("note")
      .add<&Account::forget>("forget")
      .add<&Account::keys>("keys")
      .add<&Account::count_up>("count_up")
      .add<&Account::spell>("spell")
      .add<&Account::spell_slowly>("spell_slowly")
      .add<&Account::word>("word")
      .add<&Account::deposit_later>("deposit_later")
      .add<&Account::pid>("pid");
}};

const ActorOptions account_options{.name = "account", .detached = true, .restarts = 100, .durable = true};

long balance_of(const Actor<Account>& account) {
  return account.call<&Account::deposit>({.retries = 5}, 0).get();
}

void crash(const Actor<Account>& account) {
  const int pid = account.call<&Account::pid>().get();
  kill(pid, SIGKILL);
  REQUIRE(eventually([&] { return account.call<&Account::pid>({.retries = 1}).get() != pid; }));
}

struct WithState {
  ScratchFolder folder;
  std::string state = folder / "state";
  CapturedLog log;

  Runtime start(bool threads = false) {
    return cluster_with({1}, {.log = log.sink(), .worker_threads = threads, .state_folder = state});
  }
};

TEST_CASE_METHOD(WithState, "kept members outlive a crash, a kill and the cluster") {
  {
    const Runtime runtime = start();
    const auto account = runtime.get_or_spawn<Account>(account_options);
    CHECK(account.call<&Account::deposit>(5).get() == 5);
    CHECK_THROWS_AS(account.call<&Account::refuse>(2).get(), TaskFailed);
    for (const char* key : {"a", "b", "c"}) account.call<&Account::note>(key, 600'000);
    account.call<&Account::forget>("b");
    crash(account);
    CHECK(balance_of(account) == 7);
    CHECK(account.call<&Account::keys>().get() == "ac");
    account.call<&Account::forget>("");
    account.call<&Account::note>("d", 1);
    account.call<&Account::deposit_later>();
    REQUIRE(eventually([&] { return balance_of(account) == 107; }));
    CHECK(list_states(runtime).at(0).in_use);
    CHECK_THAT(message_of<InvalidArgument>([&] { erase_state(runtime, "account"); }), Contains("in use"));
    account.kill();
    CHECK(balance_of(runtime.get_or_spawn<Account>(account_options)) == 107);
  }
  const Runtime runtime = start(GENERATE(false, true));
  const auto account = runtime.get_or_spawn<Account>(account_options);
  CHECK(account.call<&Account::deposit>(1).get() == 108);
  CHECK(account.call<&Account::keys>().get() == "d");
  account.kill();
  erase_state(runtime, "account");
  CHECK_THROWS_AS(erase_state(runtime, "account"), NotFound);
  CHECK(balance_of(runtime.get_or_spawn<Account>(account_options)) == 0);
}

TEST_CASE_METHOD(WithState, "the half of a call that a crash cuts off is not stored with the calls before it",
                 "[DURABLE-2]") {
  const Runtime runtime = start();
  const auto account = runtime.get_or_spawn<Account>(account_options);
  for (int i = 0; i < 100; ++i) account.call<&Account::deposit>({.retries = 1}, 10);
  CHECK(account.call<&Account::deposit_in_halves>({.retries = 1}, (folder / "lives").string()).get() == 1002);
}

TEST_CASE_METHOD(WithState,
                 "a stream that has changed the state does not run again, and one that has not does",
                 "[DURABLE-1]") {
  const Runtime runtime = start();
  const auto account = runtime.get_or_spawn<Account>(account_options);
  const bool changes = GENERATE(false, true);
  const int pid = account.call<&Account::pid>().get();
  Stream<long> stream = account.call<&Account::count_up>({.retries = 1, .stream_window = 1}, changes);
  const long seen = stream.next().value();
  kill(pid, SIGKILL);
  const auto read_rest = [&] {
    while (stream.next()) {
    }
  };
  if (changes) {
    CHECK_THAT(message_of<ActorDied>(read_rest), Contains("it had changed the actor's state"));
  } else {
    CHECK_NOTHROW(read_rest());
  }
  CHECK(balance_of(account) >= seen);
  CHECK(balance_of(account) < 5);
}

TEST_CASE_METHOD(WithState, "a write through a reference is stored after the call's first save too",
                 "[DURABLE-1]") {
  const Runtime runtime = start();
  const auto account = runtime.get_or_spawn<Account>(account_options);
  if (GENERATE(false, true)) account.call<&Account::note>("other", 1);
  for (Stream<int> letters = account.call<&Account::spell>(); letters.next();) {
  }
  crash(account);
  CHECK(account.call<&Account::word>().get() == "abc");
}

TEST_CASE_METHOD(WithState, "snapshots go on during one long call") {
  const Runtime runtime = start();
  const auto account =
      runtime.spawn<Account>({.name = "account", .concurrency = 2, .durable = true, .snapshot_every = 5ms});
  account.call<&Account::spell_slowly>((folder / "gate").string());
  marked(folder / "gate", 1);
  CHECK(eventually([&] {
    back_up_state(runtime, folder / "backup");
    std::ifstream backup{folder / "backup"};
    return std::string{std::istreambuf_iterator<char>{backup}, {}}.find("abc") != std::string::npos;
  }));
}

TEST_CASE_METHOD(WithState, "the state of an actor that waits for a node cannot be erased") {
  const Runtime runtime = start();
  const auto account = runtime.spawn<Account>({.name = "account", .durable = true});
  account.call<&Account::deposit>(1).get();
  account.kill();
  runtime.spawn<Account>({.name = "account", .cpus = 99, .wait_for_nodes = true, .durable = true});
  CHECK_THAT(message_of<InvalidArgument>([&] { erase_state(runtime, "account"); }), Contains("in use"));
  runtime.get_or_spawn<Account>({.name = "account", .durable = true, .snapshot_every = 1s});
  log.await("has another `snapshot_every`");
}

TEST_CASE_METHOD(WithState, "a change that cannot be stored fails, and is undone") {
  const Runtime runtime = start();
  const auto account = runtime.get_or_spawn<Account>({.name = "account", .durable = true});
  const Future<long> before = account.call<&Account::deposit>(1);
  const Future<void> too_large = account.call<&Account::note>("x", 65U << 20U);
  const Future<long> after = account.call<&Account::deposit>(1);
  CHECK_THAT(message_of<LimitExceeded>([&] { too_large.get(); }), Contains("'notes'") && Contains("64 MiB"));
  CHECK(before.get() == 1);
  CHECK(after.get() == 2);
  CHECK(account.call<&Account::keys>().get().empty());
}

TEST_CASE_METHOD(WithState, "snapshots are taken now and then, and at a clean stop") {
  ActorOptions options = account_options;
  options.snapshot_every = 5ms;
  {
    const Runtime runtime = start();
    const auto account = runtime.get_or_spawn<Account>(options);
    account.call<&Account::deposit>(1).get();
    REQUIRE(eventually([&] { return !list_states(runtime).empty(); }));
  }
  options.snapshot_every = 1h;
  options.detached = GENERATE(false, true);
  {
    const Runtime runtime = start();
    const auto account = runtime.get_or_spawn<Account>(options);
    const long stored = balance_of(account);
    account.call<&Account::deposit>(10).get();
    crash(account);
    CHECK(balance_of(account) == stored);
    account.call<&Account::deposit>(100 - stored).get();
  }
  const Runtime runtime = start();
  CHECK(balance_of(runtime.get_or_spawn<Account>(options)) == 100);
}

TEST_CASE_METHOD(WithState, "wrong options for a durable actor are refused by name") {
  const Runtime runtime = start();
  const auto refusal = [&](const ActorOptions& options) {
    return message_of<InvalidArgument>([&] { runtime.spawn<Account>(options); });
  };
  CHECK_THAT(refusal({.durable = true}), Contains("needs a `name`"));
  CHECK_THAT(refusal({.name = "a", .concurrency = 2, .durable = true}), Contains("`concurrency`"));
  CHECK_THAT(refusal({.name = "a", .snapshot_every = 1s}), Contains("needs `durable`"));
  CHECK_THAT(message_of<InvalidArgument>([&] { runtime.spawn<Unkept>({.name = "a", .durable = true}); }),
             Contains("keeps no member"));
  CHECK_THAT(message_of<InvalidArgument>([] { cluster_with({1}).spawn<Account>(account_options); }),
             Contains("`state_folder`"));
  runtime.spawn<Account>(account_options);
  CHECK_THAT(message_of<AlreadyExists>([&] { start().spawn<Account>(account_options); }),
             Contains("another cluster"));
}

TEST_CASE_METHOD(WithState, "a backup taken under load is the state at one moment, and restores") {
  const std::string backup = folder / "backup.db";
  long before = 0;
  {
    const Runtime runtime = start();
    const auto account = runtime.get_or_spawn<Account>(account_options);
    account.call<&Account::note>("large", 5U << 20U);
    before = account.call<&Account::deposit>(1).get();
    for (int i = 0; i < 3000; ++i) account.call<&Account::deposit>(1);
    CHECK(back_up_state(runtime, backup) > 5U << 20U);
    CHECK(balance_of(account) == 3001);
    CHECK_THROWS_AS(back_up_state(runtime, folder / "missing/backup.db"), NotFound);
  }
  CHECK_THROWS_AS(restore_state(backup, state), AlreadyExists);
  state = folder / "new disk";
  std::filesystem::copy_file(backup, backup + ".cut");
  std::filesystem::resize_file(backup + ".cut", 1U << 20U);
  CHECK_THROWS_AS(restore_state(backup + ".cut", state), InvalidData);
  restore_state(backup, state);
  const Runtime runtime = start();
  const auto account = runtime.get_or_spawn<Account>(account_options);
  CHECK(balance_of(account) >= before);
  CHECK(account.call<&Account::keys>().get() == "large");
}

TEST_CASE_METHOD(WithState,
                 "a cluster's own file is restored with its log, and refused if it is empty without it") {
  {
    const Runtime runtime = start();
    runtime.get_or_spawn<Account>(account_options).call<&Account::deposit>(7).get();
  }
  const std::string file = state + "/durable/state.db";
  state = folder / "new disk";
  std::filesystem::copy_file(file, folder / "alone.db");
  CHECK_THAT(message_of<InvalidData>([&] { restore_state(folder / "alone.db", state); }),
             Contains("holds no"));
  restore_state(file, state);
  const Runtime runtime = start();
  CHECK(balance_of(runtime.get_or_spawn<Account>(account_options)) == 7);
}

struct Profile {
  void visit() { ++visits; }
  [[nodiscard]] int count() const { return visits; }
  int visits = 0;
  int other = 0;
  std::string text;
};

TEST_CASE("a kept member that has been renamed or retyped is refused, with the remedy", "[SCHEMA-1]") {
  const ScratchFolder folder;
  CapturedLog log;
  const auto count_with = [&](const std::function<void(Registry::ActorClass<Profile>)>& keep,
                              const char* type = "Profile") {
    Registry code;
    keep(code.add_actor<Profile>(type).add<&Profile::visit>("visit").add<&Profile::count>("count"));
    const Runtime runtime = troupe::start(
        code, {.address = "", .log = log.sink(), .worker_threads = true, .state_folder = folder / "state"});
    const auto profile = runtime.spawn<Profile>({.name = "p", .durable = true});
    profile.call<&Profile::visit>();
    return profile.call<&Profile::count>().get();
  };
  CHECK(count_with([](auto type) { type.template keep<&Profile::visits>("hits"); }) == 1);
  CHECK_THAT(message_of<TypeMismatch>(
                 [&] { count_with([](auto type) { type.template keep<&Profile::visits>(); }); }),
             Contains(R"(write keep<...>("hits"))"));
  CHECK_THAT(message_of<TypeMismatch>(
                 [&] { count_with([](auto type) { type.template keep<&Profile::text>("hits"); }); }),
             Contains("the state has int where this build has std::string"));
  CHECK_THAT(message_of<TypeMismatch>([&] {
               count_with([](auto type) { type.template keep<&Profile::visits>("hits"); }, "Other");
             }),
             Contains("is that of a Profile"));
  CHECK(count_with([](auto type) {
          type.template keep<&Profile::visits>("hits").template keep<&Profile::other>();
        }) == 2);
  CHECK(count_with([](auto type) { type.template keep<&Profile::visits>("hits"); }) == 3);
  log.await("has 'other', which this build does not keep");
  CHECK(count_with(
            [](auto type) { type.template keep<&Profile::visits>().discard("hits").discard("other"); }) == 1);
  CHECK(count_with([](auto type) {
          type.template keep<&Profile::visits>().template keep<&Profile::text>("hits");
        }) == 2);
}

TEST_CASE_METHOD(WithState,
                 "on a full disk a write fails by name, reads go on, and nothing acknowledged is lost",
                 "[.full-disk][DURABLE-1]") {
  const SmallDisk disk{state};
  long acknowledged = 0;
  {
    const Runtime runtime = start();
    const auto account = runtime.get_or_spawn<Account>({.name = "account", .durable = true});
    acknowledged = account.call<&Account::deposit>(1).get();
    disk.fill();
    std::vector<Future<long>> deposits(300);
    for (Future<long>& deposit : deposits) deposit = account.call<&Account::deposit>(1);
    int refused = 0;
    for (const Future<long>& deposit : deposits) {
      try {
        const long balance = deposit.get();
        CHECK(balance == ++acknowledged);
      } catch (const DiskFull& error) {
        CHECK_THAT(error.what(), Contains("the state of 'account' cannot be stored"));
        ++refused;
      }
    }
    CHECK(refused > 0);
    CHECK(balance_of(account) == acknowledged);
  }
  const Runtime runtime = start();
  const auto account = runtime.get_or_spawn<Account>({.name = "account", .durable = true});
  CHECK(balance_of(account) == acknowledged);
  disk.make_room();
  CHECK(account.call<&Account::deposit>(1).get() == acknowledged + 1);
}

}  // namespace
}  // namespace troupe::testing::durable
