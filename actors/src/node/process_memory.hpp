#pragma once

// How much memory the end of a worker would free: the private and shared memory of the worker and of the
// processes that it has started. Mapped files and the node's object store do not count. A process that has
// gone holds nothing.

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace troupe::detail {

/// `root` and its descendants, parents first. A child that `includes` refuses is left out with its own.
[[nodiscard]] std::vector<int> process_tree(int root,
                                            const std::function<bool(int parent, int child)>& includes = {});

/// Quick, and never less than `measure_memory`. It counts a shared page once for each process.
[[nodiscard]] std::uint64_t estimate_memory(int worker);

/// Divides a shared page among its processes. If there may be any, that takes a few milliseconds a GiB.
[[nodiscard]] std::uint64_t measure_memory(int worker);

/// A process's share of the memory that counts, from the text of /proc/PID/smaps.
[[nodiscard]] std::uint64_t proportional_memory_in(std::string_view smaps);

}  // namespace troupe::detail
