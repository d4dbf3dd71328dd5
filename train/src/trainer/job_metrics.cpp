#include "trainer/job_metrics.hpp"

#include "files/metrics_lines.hpp"
#include "files/output_file.hpp"

#include <cstdlib>

namespace troupe::train {

RunOptions with_job_metrics(RunOptions options) {
  const char* path = std::getenv("TROUPE_JOB_METRICS");
  if (path == nullptr || *path == '\0') return options;
  options.on_step = [file = std::make_shared<OutputFile>(path, OutputFile::Mode::Append), furthest = 0.0,
                     next = options.on_step](const Metrics& metrics) mutable {
    if (metrics.at("step") > furthest) file->write(metrics_line(metrics));
    furthest = std::max(furthest, metrics.at("step"));
    if (next) next(metrics);
  };
  return options;
}

}  // namespace troupe::train
