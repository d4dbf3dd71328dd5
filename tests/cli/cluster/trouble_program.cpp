// A job's program that gets into the trouble which its argument names, and stays there until it is stopped.

#include <troupe/runtime/metrics.hpp>
#include <troupe/troupe.hpp>

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

namespace trouble {

using namespace std::chrono_literals;

std::atomic<bool> converged = false;

[[gnu::noinline]] void iterate_until_converged() {
  while (!converged) {
  }
}

struct Solver {
  int calls = 0;
  int count() {
    std::puts("counting");
    return ++calls;
  }
  int solve() {
    iterate_until_converged();
    return ++calls;
  }
};

struct Peer {
  [[nodiscard]] int ping() const { return 1; }
  [[nodiscard]] int ask(const troupe::Actor<Peer>& other, const troupe::Actor<Peer>& self) const {
    return other.call<&Peer::ask_back>(self).get() + 1;
  }
  [[nodiscard]] int ask_back(const troupe::Actor<Peer>& other) const {
    return other.call<&Peer::ping>().get() + 1;
  }
};

struct Cache {
  std::vector<std::string> entries;
  void add() { entries.emplace_back(std::size_t{10} << 20U, 'x'); }
};

struct Parser {
  [[gnu::noinline]] void parse() const { std::abort(); }
};

/// Whether a sleep lasts until the file is there, without being cut short.
bool sleep_until_made(const std::string& file) {
  while (!std::filesystem::exists(file)) {
    if (usleep(200'000) != 0) return false;
  }
  return true;
}

/// Marks its node in the folder, and ends once that has a file `go`.
int work(troupe::Context& context, const std::string& folder, int item) {
  const std::ofstream mark{folder + "/node-" + troupe::to_string(context.node())};
  sleep_until_made(folder + "/go");
  return item;
}

troupe::Future<std::string> keep(troupe::Context& context, const std::string& text) {
  return context.put(text);
}

using Runtime = const troupe::Runtime&;

void busy_loop(Runtime runtime, const std::string& /*argument*/) {
  const auto solver = runtime.spawn<Solver>({.name = "solver", .restarts = 1});
  solver.call<&Solver::count>().get();
  const auto solved = solver.call<&Solver::solve>();
  const std::vector queued{solver.call<&Solver::count>(), solver.call<&Solver::count>()};
  runtime.sleep(1h);
}

void deadlock(Runtime runtime, const std::string& /*argument*/) {
  const auto left = runtime.spawn<Peer>({.name = "left"});
  left.call<&Peer::ask>(runtime.spawn<Peer>({.name = "right"}), left).get();
}

void leak(Runtime runtime, const std::string& /*argument*/) {
  const auto cache = runtime.spawn<Cache>({.name = "cache"});
  for (int i = 0; i < 20; ++i) {
    cache.call<&Cache::add>().get();
    runtime.sleep(200ms);
  }
  runtime.sleep(1h);
}

void crash_loop(Runtime runtime, const std::string& /*argument*/) {
  const auto parser = runtime.spawn<Parser>({.name = "parser", .restarts = 1000});
  while (true) troupe::wait(std::vector{parser.call<&Parser::parse>()}, 1);
}

void impossible(Runtime runtime, const std::string& /*argument*/) {
  runtime.call<work>({.cpus = 64, .memory = 25'273'532'416}, "", 0).get();
}

void detach(Runtime runtime, const std::string& name) {
  runtime.get_or_spawn<Solver>({.name = name, .detached = true}).call<&Solver::count>().get();
}

void nap(Runtime runtime, const std::string& file) {
  std::puts(runtime.call<sleep_until_made>(file).get() ? "slept well" : "woken");
}

void measure(Runtime runtime, const std::string& label) {
  const troupe::CounterMetric orders{runtime, {"orders_total", "Orders\nplaced.", {{"shop", label}}}};
  const troupe::HistogramMetric sizes{runtime, {"order_items", "Items in an order."}, {1, 10}};
  for (const double items : {1, 5, 50}) {
    orders.add();
    sizes.observe(items);
    runtime.call<sleep_until_made>("/").get();
  }
}

void burst(Runtime runtime, const std::string& folder) {
  std::vector<troupe::Future<int>> results;
  for (int item = 1; item <= 100; ++item) results.push_back(runtime.call<work>({.retries = 0}, folder, item));
  int sum = 0;
  for (const int item : troupe::get_all(results)) sum += item;
  std::printf("sum %d\n", sum);
}

/// Holds a value that a worker on an autoscaled node owns, and then needs that node again.
void borrow(Runtime runtime, const std::string& file) {
  const troupe::CallOptions far{.labels = {{"troupe.node_type", "far"}}};
  const troupe::Future<std::string> kept = runtime.call<keep>(far, file).get();
  sleep_until_made(file);
  runtime.call<sleep_until_made>(far, kept).get();
}

}  // namespace trouble

int main(int argc, char** argv) {
  using namespace trouble;
  troupe::Registry code;
  code.add<work>("work").add<keep>("keep").add<sleep_until_made>("sleep_until_made");
  code.add_actor<Solver>("Solver").add<&Solver::count>("count").add<&Solver::solve>("solve");
  code.add_actor<Peer>("Peer").add<&Peer::ping>("ping").add<&Peer::ask>("ask").add<&Peer::ask_back>(
      "ask_back");
  code.add_actor<Cache>("Cache").add<&Cache::add>("add");
  code.add_actor<Parser>("Parser").add<&Parser::parse>("parse");
  troupe::serve_if_worker(code, argc, argv);

  const std::map<std::string, void (*)(Runtime, const std::string&)> troubles{
      {"busy-loop", busy_loop},   {"deadlock", deadlock}, {"leak", leak}, {"crash-loop", crash_loop},
      {"impossible", impossible}, {"detach", detach},     {"nap", nap},   {"measure", measure},
      {"borrow", borrow},         {"burst", burst}};
  try {
    troubles.at(argc > 1 ? argv[1] : "")(troupe::start(code), argc > 2 ? argv[2] : "");
  } catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
  }
}
