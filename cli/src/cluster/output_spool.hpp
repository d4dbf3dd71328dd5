#pragma once

#include "job_log.hpp"

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

namespace troupe::cli {

/// The end of a stream, in memory, until its reader has stored it. Offsets count from the stream's start.
class OutputSpool {
 public:
  explicit OutputSpool(std::uint64_t capacity) : capacity_{capacity} {}

  /// Past its capacity, it drops the oldest bytes.
  void append(std::string_view bytes);
  void drop_before(std::uint64_t offset);
  /// Up to `most` bytes from `offset` on, or from the oldest that it still has.
  [[nodiscard]] LogPiece read(std::uint64_t offset, std::size_t most) const;

  [[nodiscard]] std::uint64_t end() const { return end_; }
  /// How much can be appended before anything is dropped.
  [[nodiscard]] std::uint64_t room() const { return capacity_ - (end_ - start_); }

 private:
  std::uint64_t capacity_;
  std::uint64_t start_ = 0;
  std::uint64_t end_ = 0;
  /// All but the last are full. The first is the one that `start_` falls in.
  std::deque<std::string> chunks_;
};

}  // namespace troupe::cli
