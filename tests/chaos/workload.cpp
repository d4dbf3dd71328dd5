// The programs that scripts/chaos disturbs.
//
//   chaos-workload tasks|actors|shuffle FOLDER
//
// It joins TROUPE_ADDRESS, prints "joined", and works in rounds until FOLDER/stop exists. Each round prints
// "right". The last line is otherwise "wrong WHAT", or "failed CODE MESSAGE" for a troupe::Error.

#include <troupe/datasets/datasets.hpp>
#include <troupe/troupe.hpp>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <numeric>
#include <set>
#include <thread>

namespace {

using namespace std::chrono_literals;
using troupe::Context;
using troupe::Future;
using troupe::datasets::Batch;

constexpr int many = 1000;

/// Work waits, rather than computes, so that faults find it under way and the machine stays cool.
void take_a_while() { std::this_thread::sleep_for(20ms); }

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error{what};
}

/// Large enough for the object store.
std::string page_of(int number) {
  take_a_while();
  return std::string(400'000 + static_cast<std::size_t>(number), static_cast<char>('a' + number % 26));
}

std::string joined(const std::string& left, const std::string& right) {
  take_a_while();
  return left + right;
}

int sum_between(Context& context, int first, int end) {
  take_a_while();
  if (end - first == 1) return first;
  const int middle = std::midpoint(first, end);
  const Future<int> low = context.call<sum_between>({.retries = many}, first, middle);
  const Future<int> high = context.call<sum_between>({.retries = many}, middle, end);
  return low.get() + high.get();
}

void count_to(troupe::Yield<int>& yield, int end) {
  for (int number = 0; number < end; ++number, take_a_while()) yield(number);
}

void tasks_round(const Context& context, int round, const std::filesystem::path& /*folder*/) {
  const troupe::CallOptions spread{.spread = true, .retries = many};
  const Future<int> sum = context.call<sum_between>(spread, round, round + 8);
  troupe::Stream<int> numbers = context.call<count_to>(spread, 20);
  std::vector<Future<std::string>> pairs(16);
  for (int i = 0; i < 16; ++i) {
    pairs.at(i) = context.call<joined>(spread, context.call<page_of>(spread, round + i),
                                       context.call<page_of>(spread, i));
  }
  expect(sum.get() == 8 * round + 28, "a sum by nested tasks");
  int due = 0;
  for (const int number : numbers) expect(number == due++, "the order of a stream");
  expect(due == 20, "the length of a stream");
  for (int i = 0; i < 16; ++i) expect(pairs.at(i).get() == page_of(round + i) + page_of(i), "a large value");
}

/// Every life of one actor writes each call that it takes to the same file.
struct Diarist {
  explicit Diarist(std::string path) : path{std::move(path)} {}
  int note(int number) const {
    std::ofstream{path, std::ios::app} << std::to_string(getpid()) + " " + std::to_string(number) + "\n";
    take_a_while();
    return -number;
  }
  std::string path;
};

void actors_round(const Context& context, int round, const std::filesystem::path& folder) {
  constexpr int calls = 150;
  const std::string path = folder / ("diary-" + std::to_string(getpid()) + "-" + std::to_string(round));
  const auto diarist = context.spawn<Diarist>({.spread = true, .restarts = many}, path);
  std::vector<Future<int>> answers(calls);
  for (int i = 0; i < calls; ++i) answers.at(i) = diarist.call<&Diarist::note>({.retries = many}, i);
  for (int i = 0; i < calls; ++i) expect(answers.at(i).get() == -i, "an actor's answer");

  std::set<int> lives;
  std::set<int> taken;
  std::ifstream diary{path};
  for (int pid = 0, number = 0, life = 0, last = 0; diary >> pid >> number; life = pid, last = number) {
    expect(pid == life || lives.insert(pid).second, "an actor had two live copies; see " + path);
    expect(pid != life || number == last + 1, "an actor took calls out of order; see " + path);
    taken.insert(number);
  }
  expect(taken.size() == calls, "an actor answered a call that it never took; see " + path);
  std::filesystem::remove(path);
}

Batch dawdle(const Batch& rows) {
  take_a_while();
  return rows;
}

/// The order depends on the seed alone, so every run of every process must give the first one's.
void shuffle_round(const Context& context, int /*round*/, const std::filesystem::path& folder) {
  constexpr std::int64_t rows = 400'000;
  const auto shuffled =
      troupe::datasets::Dataset::range(context, rows, rows / 8).map_batches<dawdle>().shuffle(7);
  std::vector<bool> seen(rows);
  std::uint64_t order = 0;
  for (const Batch& batch : shuffled.map_batches<dawdle>().batches()) {
    const auto ids = std::static_pointer_cast<arrow::Int64Array>(batch->column(0));
    for (const std::int64_t id : std::span{ids->raw_values(), static_cast<std::size_t>(ids->length())}) {
      expect(!seen.at(id), "a shuffle repeated a row");
      seen.at(id) = true;
      order = order * 1'000'003 + static_cast<std::uint64_t>(id);
    }
  }
  expect(std::ranges::count(seen, true) == rows, "a shuffle lost rows");
  if (!exists(folder / "order")) std::ofstream{folder / "order"} << order;
  std::uint64_t first_order = 0;
  std::ifstream{folder / "order"} >> first_order;
  expect(order == first_order, "a shuffle changed its order");
}

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  code.add<page_of>("page_of")
      .add<joined>("joined")
      .add<sum_between>("sum_between")
      .add<count_to>("count_to");
  code.add_actor<Diarist, std::string>("Diarist").add<&Diarist::note>("note");
  troupe::datasets::add_function<dawdle>(code, "dawdle");
  troupe::serve_if_worker(code, argc, argv);

  const std::vector<std::string> words{argv, argv + argc};
  const auto run_round = std::map<std::string, decltype(&tasks_round)>{
      {"tasks", tasks_round},
      {"actors", actors_round},
      {"shuffle",
       shuffle_round}}.at(words.at(1));
  const std::filesystem::path folder = words.at(2);
  std::cout << std::unitbuf;
  const troupe::Runtime runtime = troupe::start(code);
  std::cout << "joined\n";
  for (int round = 0; !exists(folder / "stop"); ++round) {
    run_round(runtime, round, folder);
    std::cout << "right\n";
    std::this_thread::sleep_for(200ms);
  }
} catch (const troupe::Error& error) {
  std::cout << "failed " << to_string(error.code()) << ' ' << error.what() << '\n';
  return 1;
} catch (const std::logic_error& error) {
  std::cout << "wrong " << error.what() << '\n';
  return 1;
}
