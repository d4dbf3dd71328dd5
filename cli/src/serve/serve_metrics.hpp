#pragma once

#include <troupe/train/engine_pool.hpp>

#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <string>

namespace troupe::cli {

/// What /metrics tells. Callable from any thread.
class ServeMetrics {
 public:
  /// For a request to complete something. One whose client left counts as 499.
  void count_response(int status);
  void note_first_token(std::chrono::duration<double> waited);

  /// In Prometheus's text format.
  [[nodiscard]] std::string text(const train::PoolStatus& pool) const;

 private:
  static constexpr std::array first_token_bounds{0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0};

  mutable std::mutex mutex_;
  std::map<int, std::uint64_t> responses_{{200, 0}};
  std::array<std::uint64_t, first_token_bounds.size()> first_tokens_within_{};
  std::uint64_t first_tokens_ = 0;
  double first_token_seconds_ = 0;
};

}  // namespace troupe::cli
