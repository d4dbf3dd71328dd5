#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "system/posix.hpp"

namespace troupe::detail {

/// Records that outlive the head's process. If that dies in the middle of a call, the call takes effect whole
/// or not at all.
class Journal {
 public:
  virtual ~Journal() = default;
  /// Comes before the other two.
  virtual std::vector<std::string> read() = 0;
  virtual void append(std::string_view record) = 0;
  /// Replaces all the records.
  virtual void start_over(std::string_view first_record) = 0;
};

/// A journal in two files, which take turns. Nothing is flushed: node 1 keeps them in memory.
class FileJournal final : public Journal {
 public:
  explicit FileJournal(std::array<Fd, 2> files) : files_{std::move(files)} {}

  std::vector<std::string> read() override;
  void append(std::string_view record) override;
  void start_over(std::string_view first_record) override;

 private:
  [[nodiscard]] const Fd& file_in_use() const { return files_.at(generation_ % 2); }

  std::array<Fd, 2> files_;
  std::uint64_t generation_ = 0;  ///< How often it has started over.
};

}  // namespace troupe::detail
