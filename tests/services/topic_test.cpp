#include "actors/harness.hpp"

namespace troupe::testing::topics {
namespace {

struct Price {
  std::string symbol;
  int cents = 0;
};

struct Feed {
  explicit Feed(Context& context) : prices{context, "prices"} {}
  std::size_t publish(int cents) const { return prices.publish({"tea", cents}); }
  void crash() const { die(); }
  Topic<Price> prices;
};

struct Listener {
  explicit Listener(Context& context)
      : forwarding{Topic<Price>{context, "prices"}.subscribe<&Listener::hear>(context.self<Listener>())} {}
  void hear(const Price& price) {
    if (price.cents < 0) throw std::runtime_error{"a negative price"};
    heard.push_back(price.cents);
  }
  [[nodiscard]] std::vector<int> all() const { return heard; }
  std::vector<int> heard;
  Forwarding forwarding;
};

const Registration registration{[](Registry& code) {
  code.add_actor<Feed>("Feed").add<&Feed::publish>("publish").add<&Feed::crash>("crash");
  code.add_actor<Listener>("Listener").add<&Listener::hear>("hear").add<&Listener::all>("all");
}};

TEST_CASE("subscribers get each message in order, across a restart of the publisher") {
  CapturedLog log;
  const Runtime runtime = cluster_with({1, 1}, {.log = log.sink()});
  const auto feed = runtime.spawn<Feed>({.node = NodeId{2}, .restarts = 1});
  CHECK(feed.call<&Feed::publish>(0).get() == 0);
  std::optional<Subscription<Price>> prices = Topic<Price>{runtime, "prices"}.subscribe();
  const auto listener = runtime.spawn<Listener>();
  listener.call<&Listener::all>().get();
  CHECK_FALSE(prices->next(1ms));

  CHECK(feed.call<&Feed::publish>(1).get() == 2);
  CHECK_THROWS_AS(feed.call<&Feed::crash>().get(), ActorDied);
  for (const int cents : {-1, 2, 3}) feed.call<&Feed::publish>(cents);
  for (const int cents : {1, -1, 2, 3}) CHECK(prices->next().value().cents == cents);
  CHECK(eventually([&] { return listener.call<&Listener::all>().get() == std::vector{1, 2, 3}; }));
  log.await("a negative price");

  prices.reset();
  listener.kill();
  CHECK(eventually([&] { return feed.call<&Feed::publish>(4).get() == 0; }));
}

TEST_CASE("a subscriber that falls behind loses the oldest messages, and is told how many", "[TOPIC-1]") {
  const Runtime runtime = cluster_with({1}, {.worker_threads = GENERATE(false, true)});
  const Topic<int> numbers{runtime, "numbers"};
  Subscription<int> slow = numbers.subscribe({.capacity = 3});
  for (int i = 0; i < 10; ++i) numbers.publish(i);
  CHECK_THAT(message_of<LimitExceeded>([&] { slow.next(); }), Contains("7 messages were dropped"));
  for (const int expected : {7, 8, 9}) CHECK(slow.next() == expected);
}

TEST_CASE("a topic refuses what it cannot carry, and ends with its runtime") {
  Runtime runtime = cluster_with({1});
  const Topic<std::string> texts{runtime, "texts"};
  CHECK_THROWS_AS((Topic<int>{runtime, "texts"}), TypeMismatch);
  CHECK_THROWS_AS((Topic<Future<int>>{runtime, "futures"}), InvalidArgument);
  CHECK_THROWS_AS(texts.publish(std::string(70'000, 'x')), LimitExceeded);
  CHECK_THROWS_AS(texts.subscribe({.capacity = 0}), InvalidArgument);
  Subscription<std::string> waiting = texts.subscribe();
  CHECK_FALSE(waiting.next(0s));
  runtime.shutdown();
  CHECK_THROWS_AS(waiting.next(), Disconnected);
}

}  // namespace
}  // namespace troupe::testing::topics
