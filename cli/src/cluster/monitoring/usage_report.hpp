#pragma once

// Nodes and workers with their real use, in the form that `--json` prints.

#include <troupe/actors/monitoring.hpp>

#include "cluster/json.hpp"

#include <span>

namespace troupe::cli {

[[nodiscard]] inline double seconds_in(Duration time) { return std::chrono::duration<double>{time}.count(); }
[[nodiscard]] inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

[[nodiscard]] Json resources_json(const Resources& amounts);
/// Adds `cpu_percent`, `rss_bytes` and the rest to `item`. They are null without a `usage`.
void add_usage(Json& item, const Usage* usage);
void add_origin(Json& item, const Origin& origin);

/// Leaves out the processes that run the head, and their calls.
[[nodiscard]] Inspection inspect(const Context& context, InspectionDepth depth);

[[nodiscard]] Json nodes_json(const Context& context, const Allocations& allocations,
                              const Inspection& inspection);
/// The busiest first.
[[nodiscard]] Json workers_json(std::span<const ProcessUsage> processes, std::span<const ActorRecord> actors);
/// The live `nodes`, and all `workers`.
[[nodiscard]] Json top_report(const Context& context);

[[nodiscard]] Json history_json(std::span<const UsageSample> samples);
[[nodiscard]] Json stacks_json(std::span<const ProcessStacks> processes);

}  // namespace troupe::cli
