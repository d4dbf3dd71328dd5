#include "measure.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace troupe::bench {

double rate(const std::function<void()>& work, double units) {
  std::array<double, 4> rates{};
  for (double& round : rates) {
    const Stopwatch watch;
    double calls = 0;
    for (; watch.seconds() < 1.5; ++calls) work();
    round = calls * units / watch.seconds();
  }
  std::sort(rates.begin() + 1, rates.end());
  return rates[2];
}

void require(bool right, std::string_view what) {
  if (!right) throw std::runtime_error{fmt::format("wrong result: {}", what)};
}

std::vector<int> process_tree() {
  std::vector<std::pair<int, int>> parents;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc"}) {
    std::string stat;
    if (!std::getline(std::ifstream{entry.path() / "stat"}, stat) || entry.is_symlink()) continue;
    int parent = 0;
    char state = 0;
    if (std::istringstream{stat.substr(stat.rfind(')') + 1)} >> state >> parent)
      parents.emplace_back(std::stoi(stat), parent);
  }
  std::vector<int> tree{getpid()};
  for (std::size_t i = 0; i < tree.size(); ++i) {
    for (const auto& [pid, parent] : parents) {
      if (parent == tree[i]) tree.push_back(pid);
    }
  }
  return tree;
}

double proportional_memory_mib() {
  double kib = 0;
  for (const int pid : process_tree()) {
    std::ifstream rollup{fmt::format("/proc/{}/smaps_rollup", pid)};
    for (std::string line; std::getline(rollup, line);) {
      if (line.starts_with("Pss:")) kib += std::stod(line.substr(4));
    }
  }
  return kib / 1024;
}

double cpu_seconds() {
  double seconds = 0;
  for (const int pid : process_tree()) {
    clockid_t clock{};
    timespec used{};
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) continue;
    seconds += static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) / 1e9);
  }
  return seconds;
}

void Figures::add(std::string_view key, double value) {
  fields_ += fmt::format("{}\"{}\": {:.{}f}", fields_.empty() ? "" : ", ", key, value, value < 1000 ? 4 : 0);
  fmt::print(stderr, "{}: {:.6g}\n", key, value);
}

}  // namespace troupe::bench
