#pragma once

#include <troupe/datasets/batch_reader.hpp>

#include "execution/execution.hpp"

#include <deque>

namespace troupe::datasets::detail {

/// Where a reader's segments come from: its own run, or a split's.
class SegmentSource {
 public:
  virtual ~SegmentSource() = default;
  virtual std::optional<Segment> next() = 0;
  virtual std::vector<BlockRef> rebuild(const Segment& lost) = 0;
};

/// Cuts and joins segments into batches, and keeps track of the rows that it has handed out.
class Rebatcher {
 public:
  Rebatcher(Context context, const BatchOptions& options, Position start,
            std::unique_ptr<SegmentSource> source);

  Batch next();
  [[nodiscard]] const Position& position() const { return position_; }

 private:
  bool load_next();

  Context context_;
  BatchOptions options_;
  Position position_;
  std::unique_ptr<SegmentSource> source_;
  bool exhausted_ = false;
  std::deque<Segment> ahead_;
  Batch current_;
  std::uint64_t current_first_row_ = 0;
  std::int64_t used_ = 0;
  bool current_joins_next_ = false;
};

void check_batch_options(const BatchOptions& options);

}  // namespace troupe::datasets::detail
