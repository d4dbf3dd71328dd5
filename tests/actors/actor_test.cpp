#include <unistd.h>

#include <numeric>
#include <set>
#include <thread>

#include "actors/harness.hpp"
#include "support/freeze.hpp"

namespace troupe::testing::actors {
namespace {

class Account {
 public:
  Account(int opening, std::string path) : total_{opening}, path_{std::move(path)} {
    if (opening < 0) throw std::domain_error{"no overdrafts"};
    if (!path_.empty()) mark(path_ + ".opened");
  }
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;
  ~Account() {
    if (!path_.empty()) mark(path_ + ".closed");
  }

  int add(int amount) { return total_ += amount; }
  int pid() const { return getpid(); }
  NodeId node(Context& context) const { return context.node(); }
  int block(const std::string& gate) const { return hold(gate); }
  int crash_once(const std::string& runs) const {
    if (mark(runs) == 1) die();
    return total_;
  }
  /// Marks `path` for as long as it is allowed to run.
  void tick(const std::string& path) const {
    while (true) {
      mark(path + std::to_string(getpid()));
      std::this_thread::sleep_for(10ms);
    }
  }

 private:
  int total_;
  std::string path_;
};

class Waiter {
 public:
  explicit Waiter(Context& context) : context_{context} {}

  Async<int> await_future(Future<int> future) {
    most_inside_ = std::max(most_inside_, ++inside_);
    co_await future;
    --inside_;
    co_return most_inside_;
  }
  int enter(const std::string& path, const Future<int>& future) {
    mark(path);
    return await_future(future).get();
  }
  void nap() { context_.sleep(1h); }
  void keep(const std::vector<Actor<Account>>& accounts) { accounts_ = accounts; }
  int add_to_kept(int amount) { return accounts_.at(0).call<&Account::add>(amount).get(); }

 private:
  Context& context_;
  int inside_ = 0;
  int most_inside_ = 0;
  std::vector<Actor<Account>> accounts_;
};

int add_to_shared(Context& context) {
  return context.get_or_spawn<Account>({.name = "shared"}, 0, "").call<&Account::add>(1).get();
}

Actor<Account> open_account(Context& context) { return context.spawn<Account>(7, ""); }

const Registration registration{[](Registry& code) {
  code.add_actor<Account, int, std::string>("Account")
      .add<&Account::add>("add")
      .add<&Account::pid>("pid")
      .add<&Account::node>("node")
      .add<&Account::block>("block")
      .add<&Account::crash_once>("crash_once")
      .add<&Account::tick>("tick");
  code.add_actor<Waiter>("Waiter")
      .add<&Waiter::await_future>("await_future")
      .add<&Waiter::enter>("enter")
      .add<&Waiter::nap>("nap")
      .add<&Waiter::keep>("keep")
      .add<&Waiter::add_to_kept>("add_to_kept");
  code.add<add_to_shared>("add_to_shared").add<open_account>("open_account");
}};

TEST_CASE("calls run in order, also behind one whose input is late", "[ACTOR-2]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1, 1});
  const auto account =
      runtime.spawn<Account>({.node = GENERATE(NodeId{1}, NodeId{2})}, runtime.call<add_one>(-1), "");
  const Future<int> one = runtime.call<hold>(folder / "gate").then([](int /*pid*/) { return 1; });
  std::vector<Future<int>> totals{account.call<&Account::add>(one)};
  std::vector<int> expected(10'000);
  std::iota(expected.begin(), expected.end(), 1);
  while (totals.size() < expected.size()) totals.push_back(account.call<&Account::add>(1));
  mark(folder / "gate");
  CHECK((get_all(totals) == expected));
}

TEST_CASE("an actor that cannot be made fails its calls with the cause") {
  const Runtime runtime = cluster_with({1});
  const auto failure = [](const Actor<Account>& account) {
    return message_of<Error>([&] { account.call<&Account::add>(1).get(); });
  };
  CHECK_THAT(failure(runtime.spawn<Account>(-1, "")), Contains("Account.add") && Contains("no overdrafts"));
  CHECK_THAT(failure(runtime.spawn<Account>("text", "")), Contains("cannot be read as int"));
  CHECK_THAT(failure(runtime.spawn<Account>({.cpus = 8}, 0, "")), Contains("lacks cpus"));
  CHECK_THAT(message_of<InvalidArgument>([&] { (void)runtime.spawn<Account>(1); }),
             Contains("registered with 2"));
  CHECK_THAT(message_of<InvalidArgument>([&] { runtime.spawn<Waiter>({.detached = true}); }),
             Contains("`name`"));
  CHECK_THAT(message_of<InvalidArgument>([&] { runtime.spawn<Waiter>({.cpus = 1, .shared_worker = true}); }),
             Contains("shared_worker"));
}

TEST_CASE("an actor lives while any process has its handle", "[OBJECT-2][OBJECT-3]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1, 1});
  const auto keeper = runtime.spawn<Waiter>({.node = NodeId{2}});
  Future<std::string> death;
  int pid = 0;
  {
    const auto account = runtime.spawn<Account>(10, (folder / "account").string());
    death = account.death();
    pid = account.call<&Account::pid>().get();
    keeper.call<&Waiter::keep>(std::vector{account});
  }
  CHECK(keeper.call<&Waiter::add_to_kept>(5).get() == 15);
  CHECK_FALSE(death.ready());
  keeper.call<&Waiter::keep>(std::vector<Actor<Account>>{});
  CHECK_THAT(death.get(), Contains("last handle"));
  CHECK(marked(folder / "account.closed"));
  CHECK(eventually([&] { return !is_running(pid); }));
  CHECK(runtime.call<open_account>({.max_calls = 1}).get().call<&Account::add>(1).get() == 8);
}

TEST_CASE("no more calls are under way than the concurrency limit") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const int limit = GENERATE(1, 3);
  const auto waiter = runtime.spawn<Waiter>({.concurrency = limit});
  const Future<int> gate = runtime.call<hold>(folder / "gate");
  std::vector<Future<int>> calls;
  calls.reserve(6);
  for (int i = 0; i < 5; ++i) calls.push_back(waiter.call<&Waiter::enter>(folder / "inside", gate));
  calls.push_back(waiter.call<&Waiter::await_future>(gate));
  REQUIRE(marked(folder / "inside", limit));
  mark(folder / "gate");
  CHECK(get_all(calls).back() == limit);
}

TEST_CASE("a method can be cancelled or timed out, and the actor lives on") {
  const Runtime runtime = cluster_with({1});
  const auto waiter = runtime.spawn<Waiter>();
  CHECK_THAT(message_of<Timeout>([&] { waiter.call<&Waiter::nap>({.time_limit = 10ms}).get(); }),
             Contains("Waiter.nap"));
  const Future<void> nap = waiter.call<&Waiter::nap>();
  CHECK_THROWS_AS(nap.cancel(Cancel::Force), InvalidArgument);
  nap.cancel();
  CHECK(waiter.call<&Waiter::await_future>(runtime.put(0)).get() == 1);
}

TEST_CASE("names are unique in a namespace, and racing callers get one actor") {
  const Runtime runtime = cluster_with({2, 2});
  std::vector<Future<int>> totals;
  totals.reserve(12);
  for (int i = 0; i < 12; ++i) totals.push_back(runtime.call<add_to_shared>({.spread = true}));
  const std::vector<int> seen = get_all(totals);
  CHECK(std::set(seen.begin(), seen.end()).size() == 12);

  CHECK(runtime.find_actor<Account>("shared")->call<&Account::add>(0).get() == 12);
  CHECK_FALSE(runtime.find_actor<Account>("shared", "other"));
  CHECK(runtime.spawn<Account>({.name = "shared", .name_space = "other"}, 50, "")
            .call<&Account::add>(0)
            .get() == 50);
  CHECK_THROWS_AS(runtime.spawn<Account>({.name = "shared"}, 0, ""), AlreadyExists);
  CHECK_THAT(message_of<TypeMismatch>([&] { (void)runtime.find_actor<Waiter>("shared"); }),
             Contains("Account") && Contains("Waiter"));
  runtime.find_actor<Account>("shared")->kill();
  CHECK_FALSE(runtime.find_actor<Account>("shared"));
}

TEST_CASE("kill ends an actor at once, with no restart") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const auto account = runtime.spawn<Account>({.restarts = 5}, 0, "");
  const int pid = account.call<&Account::pid>().get();
  const Future<int> stuck = account.call<&Account::block>({.retries = 5}, folder / "gate");
  REQUIRE(marked(folder / "gate.entered"));
  account.kill();
  CHECK_THAT(message_of<ActorDied>([&] { stuck.get(); }), Contains("was killed"));
  CHECK_THROWS_AS(account.call<&Account::add>(1).get(), ActorDied);
  CHECK(account.death().get() == "the actor Account was killed");
  CHECK(eventually([&] { return !is_running(pid); }));
}

TEST_CASE("a crashed actor restarts up to its limit, and only calls with retries run again", "[ACTOR-2]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const auto account =
      runtime.spawn<Account>({.restarts = 2, .shared_worker = GENERATE(false, true)}, runtime.put(100), "");
  CHECK(account.call<&Account::add>(1).get() == 101);
  CHECK_THAT(message_of<ActorDied>([&] { account.call<&Account::crash_once>(folder / "a").get(); }),
             Contains("Account.crash_once was cut off") && Contains("SIGKILL"));
  CHECK(account.call<&Account::add>(2).get() == 102);
  CHECK(marks(folder / "a") == 1);

  const std::vector retried{account.call<&Account::crash_once>({.retries = 1}, folder / "b"),
                            account.call<&Account::add>({.retries = 1}, 3),
                            account.call<&Account::add>({.retries = 1}, 4)};
  CHECK(get_all(retried) == std::vector{100, 103, 107});
  CHECK_THROWS_AS(account.call<&Account::crash_once>({.retries = 9}, folder / "c").get(), ActorDied);
  CHECK_THAT(account.death().get(), Contains("after 2 restarts"));
}

TEST_CASE("the actor of a frozen node stops before it is started elsewhere", "[ACTOR-1]") {
  const ScratchFolder folder;
  Runtime runtime = cluster_with({0, 1});
  const auto account = runtime.spawn<Account>({.cpus = 1, .restarts = 1}, 0, "");
  const int old_pid = account.call<&Account::pid>().get();
  const std::string ticks = folder / "ticks";
  account.call<&Account::tick>(ticks);
  REQUIRE(marked(ticks + std::to_string(old_pid)));
  runtime.add_node({.cpus = 1});

  freeze(runtime.nodes().at(1).pid);
  CHECK(account.call<&Account::node>({.retries = 1}).get() == NodeId{3});
  const int old_ticks = marks(ticks + std::to_string(old_pid));
  const int new_pid = account.call<&Account::pid>().get();
  account.call<&Account::tick>(ticks);
  CHECK(marked(ticks + std::to_string(new_pid), 20));
  CHECK(is_running(old_pid));
  CHECK(marks(ticks + std::to_string(old_pid)) == old_ticks);

  signal_node(runtime, NodeId{2}, SIGCONT);
  CHECK(eventually([&] { return !is_running(old_pid); }));
}

TEST_CASE("many actors share a few workers, and one can be killed alone") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({2});
  std::vector<Actor<Account>> accounts;
  std::vector<Future<int>> pids;
  for (int i = 0; i < 1000; ++i) {
    const std::string path = i == 0 ? (folder / "first").string() : "";
    pids.push_back(accounts.emplace_back(runtime.spawn<Account>({.shared_worker = true}, i, path))
                       .call<&Account::pid>());
  }
  const std::vector<int> workers = get_all(pids);
  CHECK(std::set(workers.begin(), workers.end()).size() == 2);
  accounts[0].kill();
  CHECK(marked(folder / "first.closed"));
  CHECK(accounts[2].call<&Account::add>(1).get() == 3);
  CHECK(accounts[999].call<&Account::add>(1).get() == 1000);
}

TEST_CASE("a pool passes over a busy actor") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  ActorPool<Account> pool{{runtime.spawn<Account>(100, ""), runtime.spawn<Account>(0, "")}};
  const Future<int> stuck = pool.call<&Account::block>(folder / "gate");
  for (int i = 1; i <= 5; ++i) CHECK(pool.call<&Account::add>(1).get() == i);
  mark(folder / "gate");
  stuck.get();
  const std::vector<int> totals = pool.map<&Account::add>(std::vector(20, 0));
  CHECK(totals.size() == 20);
  CHECK(std::ranges::count(totals, 100) + std::ranges::count(totals, 5) == 20);
}

TEST_CASE("a pool passes over dead actors, and fails with the cause once all are dead") {
  const Runtime runtime = cluster_with({1});
  const std::vector accounts{runtime.spawn<Account>(100, ""), runtime.spawn<Account>(0, "")};
  ActorPool<Account> pool{accounts};
  accounts[0].kill();
  for (int i = 1; i <= 5; ++i) CHECK(pool.call<&Account::add>(1).get() == i);
  CHECK(pool.map<&Account::add>(std::vector(20, 0)) == std::vector(20, 5));
  accounts[1].kill();
  CHECK_THAT(message_of<ActorDied>([&] { pool.call<&Account::add>(1).get(); }), Contains("was killed"));
}

TEST_CASE("a detached actor outlives its program, and others end with it") {
  const ScratchFolder folder;
  const Runtime host = cluster_with({1});
  int detached_pid = 0;
  {
    const Runtime guest = start_cluster({.address = host.address()});
    detached_pid = guest.spawn<Account>({.name = "stays", .detached = true, .restarts = 1}, 5, "")
                       .call<&Account::pid>()
                       .get();
    guest.spawn<Account>({.name = "goes"}, 0, (folder / "goes").string()).call<&Account::add>(1).get();
  }
  CHECK_FALSE(host.find_actor<Account>("goes"));
  CHECK(marks(folder / "goes.closed") == 1);
  const Actor<Account> stays = host.find_actor<Account>("stays").value();
  CHECK(stays.call<&Account::pid>().get() == detached_pid);
  CHECK(stays.call<&Account::crash_once>({.retries = 1}, folder / "runs").get() == 5);
}

}  // namespace
}  // namespace troupe::testing::actors
