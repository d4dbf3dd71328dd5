#pragma once

#include <troupe/train/gang.hpp>

#include <functional>
#include <vector>

namespace troupe::train {

/// Follows every rank's run to its end, and throws the cause if one fails. Calls `meanwhile` many times a
/// second.
void watch_runs(std::vector<Stream<Metrics>>& runs, const Gang::OnReport& on_report,
                const std::function<void()>& meanwhile);

/// `error` with the rank's number in front.
[[nodiscard]] Error with_rank_prefix(std::size_t rank, const Error& error);

}  // namespace troupe::train
