// A whole cluster in threads, used from several threads at once.

#include <troupe/actors/cluster_state.hpp>
#include <troupe/troupe.hpp>

#include <atomic>
#include <catch2/catch.hpp>
#include <future>
#include <numeric>
#include <thread>

#include "node/node_main.hpp"
#include "system/posix.hpp"

/// This program starts no process, and so does without CAF.
void troupe::detail::run_node(const Registry& /*code*/) { std::abort(); }

namespace troupe {
namespace {

using namespace std::chrono_literals;

int successor(int value) { return value + 1; }

int depth_of(Context& context, int levels) {
  return levels == 0 ? 0 : 1 + context.call<depth_of>(levels - 1).get();
}

std::string echoed(const std::string& text) { return text; }

Array<int> filled(int value) { return std::vector<int>(50'000, value); }

int sum_of(const Array<int>& numbers) { return std::accumulate(numbers.begin(), numbers.end(), 0); }

/// Returns a future that its worker owns, and that holds one that it borrowed.
Future<Future<Array<int>>> wrapped(Context& context, const Future<Array<int>>& borrowed) {
  return context.put(borrowed);
}

void numbers_below(Yield<int>& yield, int bound) {
  for (int i = 0; i < bound; ++i) yield(i);
}

void spin(Context& context) {
  while (!context.cancelled()) std::this_thread::yield();
}

Async<int> successor_on_helper(Context& context, int value) {
  const int next = co_await context.call<successor>(value);
  co_return run_blocking([&] { return next + 1; });
}

Async<int> two_side_by_side(Context& context, int value) {
  Async<int> first = successor_on_helper(context, value);
  Async<int> second = successor_on_helper(context, value);
  const int half = co_await first;
  co_return half + co_await second;
}

struct Shelf {
  Future<Array<int>> swap(Future<Array<int>> next) { return std::exchange(kept, std::move(next)); }
  int count() { return ++calls; }

  Future<Array<int>> kept;
  int calls = 0;
};

Runtime start_threads(StartOptions options = {}) {
  Registry code;
  code.add<successor>("successor").add<depth_of>("depth_of").add<echoed>("echoed").add<filled>("filled");
  code.add<sum_of>("sum_of").add<wrapped>("wrapped").add<numbers_below>("numbers_below").add<spin>("spin");
  code.add<two_side_by_side>("two_side_by_side");
  code.add_actor<Shelf>("Shelf").add<&Shelf::swap>("swap").add<&Shelf::count>("count");
  options.address = "";
  options.node_options = {{.cpus = 3, .store_bytes = 1U << 20U}};
  options.worker_threads = true;
  return start(code, options);
}

/// Runs `round(i)` that many times on each of four threads, and counts the times that it returned false.
int failures_on_threads(int rounds, const std::function<bool(int)>& round) {
  std::vector<std::future<int>> threads(4);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      int failures = 0;
      for (int i = 0; i < rounds; ++i) failures += round(i) ? 0 : 1;
      return failures;
    });
  }
  return std::accumulate(threads.begin(), threads.end(), 0,
                         [](int sum, auto& thread) { return sum + thread.get(); });
}

bool store_empties(const Runtime& runtime) {
  const auto patience = std::chrono::steady_clock::now() + 60s;
  while (runtime.store_stats(runtime.node()).blocks > 0 && std::chrono::steady_clock::now() < patience)
    runtime.sleep(1ms);
  return runtime.store_stats(runtime.node()).blocks == 0;
}

TEST_CASE("promises, coroutines and helper threads are used from several threads") {
  const Runtime runtime = start_threads();
  CHECK(failures_on_threads(50, [&](int i) {
          const Promise<int> promise{runtime};
          const Future<int> total = runtime.call<two_side_by_side>(promise.future());
          const std::jthread keeper{[promise, i] { promise.set_value(i); }};
          return total.get() == 2 * (i + 2);
        }) == 0);
}

TEST_CASE("two mappings of shared memory have one address here, so that races through them are seen") {
  const detail::Fd file = detail::shared_memory("test", 4096);
  const detail::Mapping first{file, 4096, detail::Access::ReadWrite};
  const detail::Mapping second{file, 4096, detail::Access::ReadOnly};
  CHECK(static_cast<void*>(first.data()) == second.data());
}

TEST_CASE("threads make, chain, share and wait for futures", "[OBJECT-1]") {
  const Runtime runtime = start_threads({.max_unfinished_calls = 6});
  const Future<int> shared = runtime.call<depth_of>(5);
  CHECK(failures_on_threads(50, [&](int i) {
          const std::vector futures{
              runtime.call<successor>(shared), runtime.call<depth_of>(i % 3),
              runtime.call<successor>(i).then([&](int next) { return runtime.call<successor>(next).get(); })};
          wait(futures, 2, 100us);
          return get_all(futures) == std::vector{6, i % 3, i + 2} && futures[0].ready();
        }) == 0);
}

TEST_CASE("calls and streams fill the rings in both directions", "[RING-1][RING-2]") {
  const Runtime runtime = start_threads();
  CHECK(failures_on_threads(5, [&](int i) {
          const std::string text(60'000, static_cast<char>('a' + i));
          std::vector<Future<std::string>> echoes(6);
          for (auto& echo : echoes) echo = runtime.call<echoed>(text);
          int sum = 0;
          for (const int number : runtime.call<numbers_below>({.stream_window = 2}, 20)) sum += number;
          return sum == 190 && get_all(echoes) == std::vector(6, text);
        }) == 0);
}

TEST_CASE("blocks are written, read in place, spilled and freed", "[STORE-1][STORE-2]") {
  const Runtime runtime = start_threads();
  std::atomic<bool> spilled = false;
  CHECK(failures_on_threads(10, [&](int i) {
          const std::vector blocks{runtime.call<filled>(i), runtime.put(filled(i + 1)),
                                   runtime.call<filled>(i + 2)};
          const Array<int> held = blocks[0].get();
          const int total = runtime.call<sum_of>(blocks[1]).get() + sum_of(blocks[2].get());
          if (runtime.store_stats(runtime.node()).spilled_bytes > 0) spilled = true;
          return total + sum_of(held) == 50'000 * ((3 * i) + 3);
        }) == 0);
  CHECK(spilled);
  CHECK(store_empties(runtime));
}

TEST_CASE("references pass between threads and workers, and the last frees the block",
          "[OBJECT-2][OBJECT-3]") {
  const Runtime runtime = start_threads();
  {
    const auto shelf = runtime.spawn<Shelf>();
    shelf.call<&Shelf::swap>(runtime.call<filled>(1));
    CHECK(failures_on_threads(15, [&](int /*i*/) {
            const auto block = runtime.call<wrapped>(runtime.call<filled>(1)).get().get();
            return sum_of(shelf.call<&Shelf::swap>(block).get().get()) == 50'000;
          }) == 0);
  }
  CHECK(store_empties(runtime));
}

TEST_CASE("calls are cancelled and actors killed while others list them") {
  const Runtime runtime = start_threads();
  CHECK(failures_on_threads(5, [&](int i) {
          const auto shelf = runtime.spawn<Shelf>({.shared_worker = i % 2 == 0});
          const Future<void> spinning = runtime.call<spin>();
          const bool counted = shelf.call<&Shelf::count>().get() == 1 && list_tasks(runtime).size() < 100;
          spinning.cancel(i % 2 == 0 ? Cancel::Force : Cancel::Cooperative);
          shelf.kill();
          return counted && spinning.ready() && !shelf.death().get().empty();
        }) == 0);
}

TEST_CASE("a runtime is shut down from two threads while others use it") {
  const bool drains = GENERATE(false, true, false, true);
  Runtime runtime = start_threads();
  std::atomic<int> calls = 0;
  const auto shut_down = [&] {
    while (calls < 20) std::this_thread::yield();
    if (drains) runtime.shutdown_within(5ms);
    runtime.shutdown();
  };
  const std::array enders{std::jthread{shut_down}, std::jthread{shut_down}};
  CHECK(failures_on_threads(1, [&](int /*i*/) {
          try {
            while (runtime.call<sum_of>(filled(1)).then([](int sum) { return sum; }).get() == 50'000) ++calls;
            return false;
          } catch (const Disconnected&) {
            return true;
          }
        }) == 0);
}

}  // namespace
}  // namespace troupe
