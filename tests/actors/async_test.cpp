// Coroutines, continuations, promises and helper threads.

#include <unistd.h>

#include <thread>

#include "actors/harness.hpp"

namespace troupe::testing::asynchrony {
namespace {

/// Its calls end only once `count` of them are under way, so they must have been made side by side.
class Meeting {
 public:
  explicit Meeting(Context& context) : everyone_{context} {}
  Async<int> attend(int count) {
    const int place = ++present_;
    if (place == count) everyone_.set_value();
    const Future<void> complete = everyone_.future();
    co_await complete;
    co_return place;
  }

 private:
  Promise<void> everyone_;
  int present_ = 0;
};

Async<int> attend_one(Actor<Meeting> meeting, int count) {
  co_return co_await meeting.call<&Meeting::attend>(count);
}

Async<int> fan_out(Actor<Meeting> meeting, int count) {
  std::vector<Async<int>> all;
  all.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) all.push_back(attend_one(meeting, count));
  int total = 0;
  for (Async<int>& one : all) total += co_await one;
  co_return total;
}

int fan_out_and_get(const Actor<Meeting>& meeting, int count) { return fan_out(meeting, count).get(); }

Async<void> mark_when_settled(Future<int> future, std::string path) {
  try {
    co_await future;
    mark(path);
  } catch (const Cancelled&) {
    mark(path + ".cancelled");
  }
}

/// Starts two coroutines, and does not wait for them.
void leave_coroutines(const Future<int>& future, const std::string& path) {
  for (int i = 0; i < 2; ++i) std::ignore = mark_when_settled(future, path);
  mark(path + ".left");
}

int hold_on_helper(const std::string& gate) {
  return run_blocking([&] { return hold(gate); });
}

Async<int> hold_on_helper_later(Context& context, std::string gate) {
  co_await context.call<add_one>(1);
  co_return hold_on_helper(gate);
}

/// Its coroutines outlast it, and yield.
Async<void> yield_when_settled(Yield<int>& yield, Future<int> future) { yield(co_await future); }
void leave_yielding(Yield<int>& yield, const Future<int>& future, const std::string& path) {
  for (int i = 0; i < 2; ++i) std::ignore = yield_when_settled(yield, future);
  mark(path);
}

Async<int> value_of(Future<int> future) { co_return co_await future; }

/// Two of its calls share one coroutine.
struct Cache {
  void reload(const Future<int>& source) { loading = value_of(source); }
  Async<int> read_plus(Future<int> more, std::string path) {
    Async<int> shared = loading.value();
    mark(path);
    const int value = co_await shared;
    co_return value + co_await more;
  }
  std::optional<Async<int>> loading;
};

struct Service {
  void poll(Context& context, const std::string& path) const {
    run_blocking([&] {
      mark(path);
      while (!context.cancelled()) std::this_thread::yield();
      mark(path);
    });
  }
  int block(const std::string& gate) const { return hold_on_helper(gate); }
  int pid() const { return getpid(); }
  std::string catch_own_type() const try {
    run_blocking([] { throw std::domain_error{"from the helper"}; });
    return "";
  } catch (const std::domain_error& error) {
    return error.what();
  }
};

int fail_with_text(int /*value*/) { throw std::runtime_error{"no such row"}; }

const Registration registration{[](Registry& code) {
  code.add_actor<Meeting>("Meeting").add<&Meeting::attend>("attend");
  code.add_actor<Service>("BlockingService")
      .add<&Service::block>("block")
      .add<&Service::pid>("pid")
      .add<&Service::poll>("poll")
      .add<&Service::catch_own_type>("catch_own_type");
  code.add<fan_out>("fan_out")
      .add<fan_out_and_get>("fan_out_and_get")
      .add<leave_coroutines>("leave_coroutines");
  code.add<hold_on_helper>("hold_on_helper").add<hold_on_helper_later>("hold_on_helper_later");
  code.add<fail_with_text>("fail_with_text").add<leave_yielding>("leave_yielding");
  code.add_actor<Cache>("Cache").add<&Cache::reload>("reload").add<&Cache::read_plus>("read_plus");
}};

TEST_CASE("coroutines fan out wherever they are started") {
  const Runtime runtime = cluster_with({1});
  const auto meeting = runtime.spawn<Meeting>({.concurrency = 100});
  int total = 0;
  SECTION("in a driver") { total = fan_out(meeting, 100).get(); }
  SECTION("in a task that is a coroutine") { total = runtime.call<fan_out>(meeting, 100).get(30s); }
  SECTION("in a plain task") { total = runtime.call<fan_out_and_get>(meeting, 100).get(30s); }
  SECTION("in a continuation") {
    total = runtime.put(100).then([&](int count) { return fan_out(meeting, count).get(); }).get(30s);
  }
  CHECK(total == 5050);
}

TEST_CASE("a call lasts as long as its coroutines, and cancelling it reaches them") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1}, {.worker_threads = GENERATE(false, true)});
  const Promise<int> promise{runtime};
  const Future<void> call = runtime.call<leave_coroutines>(promise.future(), (folder / "seen").string());
  REQUIRE(marked(folder / "seen.left"));
  CHECK_FALSE(call.ready());
  SECTION("the future settles") {
    promise.set_value(1);
    call.get();
    CHECK(marks(folder / "seen") == 2);
  }
  SECTION("the call is cancelled") {
    call.cancel();
    CHECK(marked(folder / "seen.cancelled", 2));
  }
}

TEST_CASE("a stream's coroutines can yield after its function has returned") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const Promise<int> promise{runtime};
  Stream<int> stream = runtime.call<leave_yielding>(promise.future(), (folder / "left").string());
  REQUIRE(marked(folder / "left"));
  promise.set_value(4);
  std::vector<int> items;
  for (const int item : stream) items.push_back(item);
  CHECK(items == std::vector{4, 4});
}

TEST_CASE("a call that awaits another call's coroutine does not hold that call up") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const auto cache = runtime.spawn<Cache>({.concurrency = 2});
  const Promise<int> source{runtime};
  const Promise<int> more{runtime};
  const Future<void> reloaded = cache.call<&Cache::reload>(source.future());
  const Future<int> total = cache.call<&Cache::read_plus>(more.future(), (folder / "waits").string());
  REQUIRE(marked(folder / "waits"));
  source.set_value(1);
  reloaded.get(30s);
  more.set_value(2);
  CHECK(total.get() == 3);
}

TEST_CASE("a helper thread sees that its call is cancelled") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const auto service = runtime.spawn<Service>();
  const Future<void> polling = service.call<&Service::poll>((folder / "polls").string());
  REQUIRE(marked(folder / "polls"));
  polling.cancel();
  CHECK(marked(folder / "polls", 2));
}

TEST_CASE("a helper thread can shut its runtime down") {
  const ScratchFolder folder;
  Runtime runtime = cluster_with({1});
  std::ignore = runtime.put(1).then([&](int /*value*/) {
    run_blocking([&] { runtime.shutdown(); });
    mark(folder / "returned");
  });
  CHECK(marked(folder / "returned"));
}

TEST_CASE("more futures can be unwrapped at once than continuations can wait") {
  const Runtime runtime = cluster_with({1});
  const Promise<int> inner{runtime};
  const Future<Future<int>> outer = runtime.put(inner.future());
  std::vector<Future<int>> unwrapped(31'000);
  for (Future<int>& future : unwrapped) future = outer.unwrap();
  outer.then([](const Future<int>& /*inner*/) {}).get();  // It runs after all that is queued by now.
  inner.set_value(1);
  CHECK((get_all(unwrapped) == std::vector(unwrapped.size(), 1)));
}

TEST_CASE("an actor serves other calls while one blocks on a helper thread") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1}, {.worker_threads = GENERATE(false, true)});
  const auto service = runtime.spawn<Service>({.concurrency = 2});
  const Future<int> blocked = service.call<&Service::block>(folder / "gate");
  REQUIRE(marked(folder / "gate.entered"));
  const int pid = service.call<&Service::pid>().get(30s);
  CHECK(service.call<&Service::catch_own_type>().get(30s) == "from the helper");
  CHECK_FALSE(blocked.ready());
  mark(folder / "gate");
  CHECK(blocked.get() == pid);
  CHECK(*run_blocking([] { return std::make_unique<int>(7); }) == 7);
}

TEST_CASE("a task that is stuck on a helper thread can be ended by force") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1});
  const int worker = runtime.call<own_pid>().get();
  const std::string gate = folder / "gate";
  const Future<int> stuck =
      GENERATE(false, true) ? runtime.call<hold_on_helper_later>(gate) : runtime.call<hold_on_helper>(gate);
  REQUIRE(marked(folder / "gate.entered"));
  stuck.cancel(Cancel::Force);
  CHECK(eventually([&] { return !is_running(worker); }));
}

TEST_CASE("a shutdown waits for a continuation's helper thread") {
  const ScratchFolder folder;
  std::optional<Runtime> runtime{cluster_with({1})};
  const Promise<void> never_kept{*runtime};
  std::ignore = runtime->put(1).then([&](int /*value*/) {
    run_blocking([&] {
      mark(folder / "entered");
      eventually([&] { return never_kept.future().ready(); });  // The shutdown has begun.
    });
    mark(folder / "finished");
  });
  REQUIRE(marked(folder / "entered"));
  runtime.reset();
  CHECK(marks(folder / "finished") == 1);
}

TEST_CASE("any thread can keep a promise, and its first outcome stands") {
  const Runtime runtime = cluster_with({1});
  const Promise<int> promise{runtime};
  const Future<int> next = runtime.call<add_one>(promise.future());
  std::jthread{[promise] { promise.set_value(41); }}.join();
  CHECK(next.get() == 42);
  CHECK_FALSE(promise.set_value(0));
  CHECK_FALSE(promise.set_error(std::make_exception_ptr(NotFound{"late"})));
  CHECK(promise.future().get() == 41);

  const Promise<std::string> large{runtime};
  CHECK(large.set_value(std::string(1 << 20, 'x')));
  CHECK(large.future().get().size() == 1 << 20);
}

TEST_CASE("a promise that is not kept says why") {
  std::optional<Runtime> runtime{cluster_with({1})};
  std::optional<Promise<int>> promise{std::in_place, *runtime};
  const Future<int> future = promise->future();
  SECTION("it is given an error") {
    CHECK_THROWS_AS(promise->set_error(nullptr), InvalidArgument);
    CHECK(promise->set_error(std::make_exception_ptr(NotFound{"no such key"})));
    CHECK_THAT(message_of<NotFound>([&] { future.get(); }), Contains("no such key"));
  }
  SECTION("it is dropped") {
    promise.reset();
    CHECK_THAT(message_of<Cancelled>([&] { future.get(); }), Contains("dropped"));
  }
  SECTION("its future is cancelled") {
    future.cancel();
    CHECK_FALSE(promise->set_value(1));
  }
  SECTION("its runtime ends") {
    runtime.reset();
    CHECK_THROWS_AS(future.get(), Disconnected);
    CHECK_FALSE(promise->set_value(1));
  }
}

TEST_CASE("the error branch of then gets the future's error, and not that of the other branch") {
  const Runtime runtime = cluster_with({1});
  const auto as_text = [](int value) { return std::to_string(value); };
  const auto explain = [](const Error& error) { return std::string{error.what()}; };
  CHECK(runtime.call<add_one>(1).then(as_text, explain).get() == "2");
  CHECK_THAT(runtime.call<fail_with_text>(1).then(as_text, explain).get(), Contains("no such row"));
  const auto refuse = [](int /*value*/) -> std::string { throw NotFound{"refused"}; };
  CHECK_THROWS_AS(runtime.put(1).then(refuse, explain).get(), NotFound);

  const Future<void> failed = runtime.call<fail_with_text>(1).then([](int /*value*/) {});
  CHECK(failed
            .then([] { return false; },
                  [](const Error& error) { return error.code() == ErrorCode::TaskFailed; })
            .get());
}

TEST_CASE("a future of a future unwraps to the inner value or error") {
  const Runtime runtime = cluster_with({1});
  const Future<int> three =
      runtime.put(1).then([&](int one) { return runtime.call<add_one>(one + 1); }).unwrap();
  CHECK(three.get() == 3);
  const Future<int> failed =
      three.then([&](int value) { return runtime.call<fail_with_text>(value); }).unwrap();
  CHECK_THAT(message_of<TaskFailed>([&] { failed.get(); }), Contains("no such row"));
}

}  // namespace
}  // namespace troupe::testing::asynchrony
