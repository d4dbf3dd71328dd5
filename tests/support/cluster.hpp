#pragma once

#include <troupe/troupe.hpp>

#include <chrono>
#include <functional>

namespace troupe::testing {

/// A test program that links cluster_test_main defines this once, to fill its registry.
void register_code(Registry& code);

/// The registry, which has been through serve_if_worker.
const Registry& registered_code();

/// Embeds a cluster, whatever TROUPE_ADDRESS says.
Runtime start_cluster(StartOptions options = {});

/// Polls until `condition` holds, and returns false if it has not within `patience`.
bool eventually(const std::function<bool()>& condition,
                std::chrono::seconds patience = std::chrono::seconds{30});

}  // namespace troupe::testing
