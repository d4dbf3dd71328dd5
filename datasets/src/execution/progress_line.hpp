#pragma once

#include <troupe/datasets/stats.hpp>

namespace troupe::datasets::detail {

/// Shows a run's progress on standard error. A terminal gets one line, which is rewritten and at last erased.
/// A log, such as a worker's, gets a line now and then, and one at the end.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void update(const Stats& stats);

 private:
  bool on_terminal_;
  std::string line_;
  double due_ = 0;  ///< In the run's seconds.
  bool shown_ = true;
};

}  // namespace troupe::datasets::detail
