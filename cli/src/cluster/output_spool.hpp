#pragma once

#include "job_log.hpp"

#include <chrono>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

namespace troupe::cli {

/// The most output, and the most metrics, in one answer to the head.
inline constexpr std::size_t job_chunk_bytes = 1 << 16;

/// The end of a stream, in memory, until its reader has stored it. Offsets count from the stream's start.
class OutputSpool {
 public:
  explicit OutputSpool(std::uint64_t capacity) : capacity_{capacity} {}

  /// Past its capacity, it drops the oldest bytes.
  void append(std::string_view bytes);
  void drop_before(std::uint64_t offset);
  /// Up to `most` bytes from `offset` on, or from the oldest that it still has.
  [[nodiscard]] LogChunk read(std::uint64_t offset, std::size_t most) const;

  [[nodiscard]] std::uint64_t end() const { return end_; }
  [[nodiscard]] std::uint64_t size() const { return end_ - start_; }
  /// How much can be appended before anything is dropped.
  [[nodiscard]] std::uint64_t room() const { return capacity_ - size(); }

 private:
  std::uint64_t capacity_;
  std::uint64_t start_ = 0;
  std::uint64_t end_ = 0;
  /// All but the last are full. The first is the one that `start_` falls in.
  std::deque<std::string> chunks_;
};

/// Decides how fast a spool is filled. The writer keeps in step with a prompt reader. It fills the spool
/// while the reader pauses, and overwrites old bytes only once the reader is away.
class SpoolPace {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// How long a reader must be silent to count as pausing, and as away.
  static constexpr std::chrono::milliseconds pause{500};
  static constexpr std::chrono::seconds absence{5};

  explicit SpoolPace(Time now) : last_read_{now} {}

  /// Call it once the spool has dropped what the reader has stored.
  void note_read(const OutputSpool& spool, Time now);
  /// How many bytes may be appended now.
  [[nodiscard]] std::size_t allowance(const OutputSpool& spool, Time now) const;

 private:
  Time last_read_;
  std::uint64_t allowed_end_ = job_chunk_bytes;  ///< How far the spool may grow before the next read.
};

}  // namespace troupe::cli
