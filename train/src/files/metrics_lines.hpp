#pragma once

// The lines of metrics.jsonl.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace troupe::train {

/// With its line end. `metrics` must have "step" and "loss".
[[nodiscard]] std::string metrics_line(const std::map<std::string, double>& metrics);

/// Nothing if the line has no step, as when a crash has cut it short.
[[nodiscard]] std::optional<std::uint64_t> step_of_metrics_line(std::string_view line);

}  // namespace troupe::train
