// Waiting for some of many futures.

#include "actors/harness.hpp"

namespace troupe::testing::waiting {
namespace {

/// Waits for `count` of a list in which each of `calls` futures stands `repeats` times.
std::size_t wait_for_some(Context& context, int calls, int repeats, std::size_t count) {
  std::vector<Future<int>> futures;
  for (int i = 0; i < calls; ++i) futures.insert(futures.end(), repeats, context.call<add_one>(i));
  return wait(futures, count).ready.size();
}

const Registration registration{[](Registry& code) { code.add<wait_for_some>("waiting.wait_for_some"); }};

TEST_CASE("a wait for many futures ends when enough have settled, also if some are given twice") {
  Runtime runtime = cluster_with({2});
  const auto [calls, repeats, count] =
      GENERATE(table<int, int, std::size_t>({{500, 1, 500}, {500, 1, 250}, {1, 3, 3}, {200, 2, 400}}));
  CHECK(wait_for_some(runtime, calls, repeats, count) >= count);
  CHECK(runtime.call<wait_for_some>(calls, repeats, count).get() >= count);
}

TEST_CASE("futures that are not in the list do not end a wait") {
  const Runtime runtime = cluster_with({2});
  const ScratchFolder folder;
  const std::vector<Future<int>> futures{runtime.call<hold>((folder / "gate").string()), runtime.put(1)};
  Future<int> chain = runtime.call<add_one>(0);
  for (int i = 0; i < 100; ++i) chain = runtime.call<add_one>(chain);
  const auto opened = chain.then([&](int /*sum*/) { return mark(folder / "gate"); });
  CHECK(wait(futures, 2).pending.empty());
  CHECK(opened.get() == 1);
}

}  // namespace
}  // namespace troupe::testing::waiting
