#pragma once

#include "execution/exchange_tasks.hpp"
#include "execution/execution.hpp"

namespace troupe::datasets::detail {

using Partitions = std::vector<std::vector<BlockRef>>;

[[nodiscard]] std::uint64_t total_bytes(const std::vector<BlockRef>& refs);

/// Partitions grow with the root of the input, so that the blocks between them stay large enough for the
/// stores, and their number grows only as the input does. The budget has no say, because of ORDER-3.
[[nodiscard]] std::uint64_t partition_bytes_for(std::uint64_t bytes);

/// Consecutive blocks, with about `group_bytes` in each group.
[[nodiscard]] std::vector<InputGroup> group_inputs(std::vector<BlockRef> refs, std::uint64_t group_bytes);

/// Deals the rows into the exchange's partitions, on tasks that each take a group, and waits for them. Each
/// partition has at least one block. The stats go by the name `phase`.
[[nodiscard]] Partitions scatter(Execution& execution, const Plan& plan, Exchange exchange,
                                 std::vector<BlockRef> input, std::uint64_t group_bytes,
                                 std::string_view phase = "scatter");

}  // namespace troupe::datasets::detail
