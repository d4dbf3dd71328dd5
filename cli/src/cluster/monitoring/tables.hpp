#pragma once

// The head's reports as text for a terminal. A head of an earlier release lacks some keys, which show as "-".

#include "cluster/head_client.hpp"
#include "cluster/json.hpp"

#include <string>

namespace troupe::cli {

/// Such as "250 ms", "12 s" or "3.5 h".
[[nodiscard]] std::string time_text(double seconds);

/// What is held of each node, and its labels.
[[nodiscard]] std::string nodes_table(const Json& nodes);
/// What is really used of each node, beside what is held; and the same for their GPUs.
[[nodiscard]] std::string node_usage_tables(const Json& nodes);
[[nodiscard]] std::string workers_table(const Json& workers);
[[nodiscard]] std::string actors_table(const Json& actors);
[[nodiscard]] std::string tasks_table(const Json& tasks);
[[nodiscard]] std::string objects_table(const Json& objects);
[[nodiscard]] std::string pending_table(const Json& pending);
[[nodiscard]] std::string autoscaler_text(const Json& autoscaler);

/// Prints the stacks of a worker or an actor from a listing. False if there were none to print.
bool print_stacks(const HeadClient& head, const Json& worker);

}  // namespace troupe::cli
