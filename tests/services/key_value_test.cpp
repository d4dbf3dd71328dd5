// The store of examples/key_value under load, while workers, nodes and the head are killed.
// TROUPE_FAULTS sets how many times.

#include <troupe/actors/cluster.hpp>

#include <atomic>
#include <deque>
#include <future>
#include <iostream>
#include <random>

#include "actors/harness.hpp"
#include "key_value/store.hpp"

namespace troupe::testing::key_value {
namespace {

const Registration registration{register_shard};

constexpr int keys_per_client = 50;

struct Tally {
  std::int64_t acknowledged = 0;
  std::int64_t wrong = 0;  ///< Answers that were not one more than the last for their key.
};

/// Keeps 200 calls under way. No other client uses its keys, so it knows what each answer must be.
Tally add_until(const Store& store, const std::string& client, std::atomic<std::int64_t>& progress,
                const std::atomic<bool>& stop) {
  Tally tally;
  std::deque<Future<std::int64_t>> unfinished;
  for (std::int64_t made = 0; !stop || !unfinished.empty();) {
    while (!stop && unfinished.size() < 200)
      unfinished.push_back(store.add(client + std::to_string(made++ % keys_per_client), 1));
    if (unfinished.empty()) break;
    tally.wrong += unfinished.front().get() == (tally.acknowledged++ / keys_per_client) + 1 ? 0 : 1;
    unfinished.pop_front();
    ++progress;
  }
  return tally;
}

TEST_CASE("under kills of workers, nodes and the head, every acknowledged write counts exactly once",
          "[DURABLE-1][DURABLE-2]") {
  const char* chosen = std::getenv("TROUPE_FAULTS");
  const int faults = chosen != nullptr ? std::stoi(chosen) : 9;
  const ScratchFolder folder;
  const auto quiet = [](const LogRecord&) {};
  const HeadOptions head_options{.network = {.token = "t"}, .state_folder = folder / "head", .log = quiet};
  Tally total;
  {
    const Runtime runtime = start_head(registered_code(), head_options);
    const MemberOptions member_options{.head = runtime.address(),
                                       .network = {.token = "t"},
                                       .state_folder = folder / "member",
                                       .log = quiet};
    const Member second{registered_code(), member_options};
    const Member third{registered_code(), member_options};
    const Store store{runtime};
    std::atomic<std::int64_t> progress = 0;
    std::atomic<bool> stop = false;
    std::array clients{std::async(std::launch::async, [&] { return add_until(store, "a", progress, stop); }),
                       std::async(std::launch::async, [&] { return add_until(store, "b", progress, stop); })};
    std::mt19937 random{7};
    const auto kill_one = [&](const std::vector<int>& pids) {
      if (!pids.empty()) kill(pids[random() % pids.size()], SIGKILL);
    };
    for (int fault = 0; fault < faults; ++fault) {
      const std::int64_t enough = progress + 1000 + static_cast<std::int64_t>(random() % 1000);
      CHECK(eventually([&] { return progress > enough; }, 120s));
      if (fault % 3 == 0) kill_one(named_below(getpid(), "troupe-worker"));
      if (fault % 3 == 1) kill_one(named_below(getpid(), "troupe-head"));
      if (fault % 3 != 2) continue;
      std::vector<int> members;
      for (const NodeInfo& node : runtime.nodes()) {
        if (node.alive && node.id != NodeId{1}) members.push_back(node.pid);
      }
      kill_one(members);
    }
    stop = true;
    for (std::future<Tally>& client : clients) {
      const Tally tally = client.get();
      total = {total.acknowledged + tally.acknowledged, total.wrong + tally.wrong};
    }
    CHECK(total.wrong == 0);
    CHECK(store.total() == total.acknowledged);
    kill_one({runtime.nodes().at(0).pid});
  }
  const Runtime restarted = start_head(registered_code(), head_options);
  CHECK(Store{restarted}.total() == total.acknowledged);
  if (chosen != nullptr)
    std::cout << total.acknowledged << " writes were acknowledged, under " << faults << " kills\n";
}

}  // namespace
}  // namespace troupe::testing::key_value
