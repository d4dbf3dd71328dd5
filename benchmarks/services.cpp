#include <sqlite3.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <random>
#include <string>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

/// In the working folder, because the temporary one may be in memory, where a sync costs nothing.
struct StateFolder {
  StateFolder() { std::filesystem::create_directory(path); }
  StateFolder(const StateFolder&) = delete;
  StateFolder& operator=(const StateFolder&) = delete;
  ~StateFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = "troupe-bench-state-" + std::to_string(getpid());
};

/// SQLite alone at its fastest durable settings, which are the state store's: one row is updated in each
/// commit.
class SyncedCommits {
 public:
  explicit SyncedCommits(const std::string& path) {
    sqlite3* opened = nullptr;
    sqlite3_open(path.c_str(), &opened);
    database_.reset(opened);
    sqlite3_exec(opened,
                 "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                 "CREATE TABLE counts (id INTEGER PRIMARY KEY, count); INSERT INTO counts VALUES (1, 0)",
                 nullptr, nullptr, nullptr);
    sqlite3_stmt* prepared = nullptr;
    sqlite3_prepare_v2(opened, "UPDATE counts SET count = count + 1 WHERE id = 1", -1, &prepared, nullptr);
    update_.reset(prepared);
  }

  void commit() const {
    require(sqlite3_step(update_.get()) == SQLITE_DONE && sqlite3_changes(database_.get()) == 1,
            "SQLite's own commit");
    sqlite3_reset(update_.get());
  }

 private:
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, &sqlite3_close};
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> update_{nullptr, &sqlite3_finalize};
};

/// The disk's speed drifts, so the two take turns of 200 operations, for 6 s in all.
std::array<double, 2> rates_in_turns(const std::function<void()>& first,
                                     const std::function<void()>& second) {
  constexpr int turn = 200;
  const auto time_of_turn = [](const std::function<void()>& work) {
    const Stopwatch watch;
    for (int i = 0; i < turn; ++i) work();
    return watch.seconds();
  };
  time_of_turn(first);
  time_of_turn(second);
  std::array<double, 2> seconds{};
  double count = 0;
  for (; seconds[0] + seconds[1] < 6; count += turn) {
    seconds[0] += time_of_turn(first);
    seconds[1] += time_of_turn(second);
  }
  return {count / seconds[0], count / seconds[1]};
}

void measure_durable_calls(const Runtime& runtime, const StateFolder& folder, Figures& figures) {
  const SyncedCommits sqlite{folder.path + "/alone.db"};
  const auto counter = runtime.spawn<Counter>({.name = "counter", .durable = true});
  const auto [commits, calls] =
      rates_in_turns([&] { sqlite.commit(); }, [&] { counter.call<&Counter::add>(1).get(); });
  figures.add("sqlite_synced_commits_per_s", commits);
  figures.add("durable_calls_sync_per_s", calls);
  figures.add("durable_calls_sync_to_sqlite", calls / commits);
  figures.add("durable_calls_async_per_s",
              rate([&] { pipelined(1000, [&](int) { return counter.call<&Counter::add>(1); }); }, 1000));
}

/// Each call changes one key, drawn at random. Returns the rate of single calls.
double measure_map(const Runtime& runtime, int keys, const std::string& name, Figures& figures) {
  const ActorOptions options{.name = name, .durable = true};
  auto counts = runtime.spawn<KeyedCounts>(options);
  counts.call<&KeyedCounts::fill>(keys).get();
  counts.kill();
  const Stopwatch restoring;
  counts = runtime.spawn<KeyedCounts>(options);
  require(counts.call<&KeyedCounts::add>(keys - 1).get() == 2, "a restored map");
  figures.add("durable_" + name + "_restore_s", restoring.seconds());

  std::mt19937 random{1};
  const auto add = [&](int /*index*/) {
    return counts.call<&KeyedCounts::add>(static_cast<int>(random() % keys));
  };
  const double single = rate([&] { add(0).get(); });
  figures.add("durable_" + name + "_sync_per_s", single);
  figures.add("durable_" + name + "_async_per_s", rate([&] { pipelined(1000, add); }, 1000));
  return single;
}

void measure_group(const Runtime& runtime, bool shared_worker, Figures& figures) {
  const ActorGroup<Counter> group = spawn_group<Counter>(runtime, 1000, {.shared_worker = shared_worker});
  require(group.gather<&Counter::add>(1) == std::vector<std::int64_t>(1000, 1), "a group");
  figures.add(shared_worker ? "group_of_1000_shared_ms" : "group_of_1000_processes_ms",
              1000 / rate([&] { group.gather<&Counter::add>(1); }));
}

}  // namespace

Figures measure_services(const Registry& code) {
  Figures figures;
  const StateFolder folder;
  const Runtime runtime =
      start(code, {.address = "", .warn_after = std::chrono::minutes{5}, .state_folder = folder.path});
  measure_durable_calls(runtime, folder, figures);
  const double with_thousand = measure_map(runtime, 1000, "1k_keys", figures);
  const double with_million = measure_map(runtime, 1'000'000, "1m_keys", figures);
  figures.add("durable_call_time_1m_to_1k_keys", with_thousand / with_million);

  const Topic<int> topic{runtime, "numbers"};
  Subscription<int> numbers = topic.subscribe();
  const auto publish_and_read = [&] {
    for (int i = 0; i < 100; ++i) topic.publish(i);
    for (int i = 0; i < 100; ++i) require(numbers.next() == i, "a topic");
  };
  figures.add("topic_messages_per_s", rate(publish_and_read, 100));
  measure_group(runtime, true, figures);
  measure_group(runtime, false, figures);
  return figures;
}

}  // namespace troupe::bench
