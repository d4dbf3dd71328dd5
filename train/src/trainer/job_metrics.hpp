#pragma once

#include <troupe/train/train.hpp>

namespace troupe::train {

/// A job's dashboard follows a run through the file that TROUPE_JOB_METRICS names. It gets each step once.
[[nodiscard]] RunOptions with_job_metrics(RunOptions options);

}  // namespace troupe::train
