#pragma once

#include <troupe/runtime/array.hpp>

#include <cstdint>
#include <map>
#include <string>

namespace troupe::datasets {

/// Which rows of an epoch have been consumed. It counts rows in the dataset's own order, so it means the
/// same for any number of consumers.
class Position {
 public:
  Position() = default;
  explicit Position(std::uint64_t epoch) : epoch_{epoch} {}

  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  /// How many have been consumed.
  [[nodiscard]] std::uint64_t rows() const;
  /// The consumed rows as ranges [first, end), keyed by `first`. The ranges neither overlap nor touch.
  [[nodiscard]] const std::map<std::uint64_t, std::uint64_t>& ranges() const { return ranges_; }

  /// Marks rows [first, end) as consumed. Rows count from 0 in the epoch's order, over all consumers. A row
  /// that is added twice counts once, and an empty range is ignored.
  void add(std::uint64_t first, std::uint64_t end);
  /// Adds another consumer's rows. Throws InvalidArgument if the epochs differ.
  void merge(const Position& other);

  /// One versioned line of text, to keep with a checkpoint.
  [[nodiscard]] std::string to_string() const;
  /// Throws InvalidData for anything else, or for a later version.
  [[nodiscard]] static Position parse(const std::string& text);

  bool operator==(const Position&) const = default;
  MSGPACK_DEFINE(epoch_, ranges_)

 private:
  std::uint64_t epoch_ = 0;
  std::map<std::uint64_t, std::uint64_t> ranges_;
};

}  // namespace troupe::datasets
