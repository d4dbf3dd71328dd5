// The nodes and the actor program of scripts/check-partitions.
//
//   partition-program head|member ADDRESS FOLDER     a node, until it is killed
//   partition-program work ADDRESS FOLDER            works until FOLDER/stop exists, and checks the outcome

#include <troupe/actors/cluster.hpp>
#include <troupe/troupe.hpp>

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

namespace {

using namespace std::chrono_literals;

constexpr const char* token = "a test's token";

std::vector<long> multiples(long factor) {
  std::vector<long> values(20'000);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<long>(i) * factor;
  return values;
}

long last_of(const std::vector<long>& values) { return values.back(); }

/// Writes its pid to one file for all its lives, whenever it is running at all.
struct Witness {
  explicit Witness(std::string path) : path{std::move(path)} {}
  long negate(long value) const {
    std::ofstream{path, std::ios::app} << std::to_string(getpid()) + "\n";
    return -value;
  }
  void keep_running(troupe::Context& context) const {
    for (; !context.cancelled(); context.sleep(5ms)) negate(0);
  }
  std::string path;
};

int work(const troupe::Registry& code, const std::string& address, const std::filesystem::path& folder) {
  const troupe::Runtime runtime = troupe::start(code, {.address = address, .token = token});
  const auto witness = runtime.spawn<Witness>(
      {.resources = {{"member", 1}}, .wait_for_nodes = true, .restarts = 9, .concurrency = 2},
      (folder / "lives").string());
  witness.call<&Witness::keep_running>({.retries = 9});
  const troupe::CallOptions anywhere{.wait_for_nodes = true};
  long rounds = 0;
  for (; !std::filesystem::exists(folder / "stop"); ++rounds) {
    const auto last = runtime.call<last_of>(anywhere, runtime.call<multiples>(anywhere, rounds));
    if (witness.call<&Witness::negate>({.retries = 9}, last).get() != -19'999 * rounds) {
      std::cout << "round " << rounds << " gave a wrong result\n";
      return 1;
    }
  }

  std::set<int> lives;
  std::ifstream record{folder / "lives"};
  for (int pid = 0, current = 0; record >> pid; current = pid) {
    if (pid != current && !lives.insert(pid).second) {
      std::cout << "the copy with pid " << pid << " ran after a later one had started\n";
      return 1;
    }
  }
  std::cout << rounds << " rounds were right, over " << lives.size()
            << " lives of the actor that never overlapped\n";
  return lives.size() == 3 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  troupe::Registry code;
  code.add<multiples>("multiples").add<last_of>("last_of");
  code.add_actor<Witness, std::string>("Witness").add<&Witness::negate>("negate").add<&Witness::keep_running>(
      "keep_running");
  troupe::serve_if_worker(code, argc, argv);

  const std::vector<std::string> words{argv, argv + argc};
  const std::string& address = words.at(2);
  if (words[1] == "work") return work(code, address, words.at(3));
  if (words[1] == "head") {
    const troupe::NetworkOptions network{
        .bind = "0.0.0.0", .port = std::stoi(address.substr(address.find(':') + 1)), .token = token};
    const troupe::Runtime head =
        troupe::start_head(code, {.network = network, .node = {.cpus = 0}, .state_folder = words.at(3)});
    std::cout << "ready" << std::endl;  // NOLINT(*-avoid-endl): the script waits for it.
    return pause();
  }
  const troupe::Member member{code,
                              {.head = address,
                               .network = {.bind = "0.0.0.0", .token = token},
                               .node = {.cpus = 1, .resources = {{"member", 1}}},
                               .state_folder = words.at(3)}};
  std::cout << "ready" << std::endl;  // NOLINT(*-avoid-endl): the script waits for it.
  return pause();
}
