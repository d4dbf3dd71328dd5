#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::bench {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start_}.count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// The median of three rounds of 1.5 s after one to warm up, as the peers' scripts take it.
double rate(const std::function<void()>& work, double units = 1);

/// Throws if a workload's result is wrong.
void require(bool right, std::string_view what);

/// These three cover this process and all its descendants.
std::vector<int> process_tree();
double proportional_memory_mib();
double cpu_seconds();

/// One JSON object of named numbers.
class Figures {
 public:
  void add(std::string_view key, double value);
  [[nodiscard]] std::string json() const { return "{" + fields_ + "}"; }

 private:
  std::string fields_;
};

}  // namespace troupe::bench
