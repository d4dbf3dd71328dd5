#pragma once

#include <troupe/actors/runtime.hpp>

#include <memory>
#include <string>
#include <vector>

#include "embedded/embedded_cluster.hpp"

namespace troupe::detail {

/// The program's arguments. Throws InvalidArgument if `code` has not been through serve_if_worker.
const std::vector<std::string>& arguments_of(const Registry& code);

/// Starts this program's job by way of the node at `endpoint`, and waits until `nodes` have joined.
Runtime attach(const Registry& code, const StartOptions& options, const std::string& endpoint,
               const std::string& address, std::unique_ptr<EmbeddedCluster> nodes);

/// Joins the standing cluster whose head is at `address`: through a node on this machine if there is one,
/// and otherwise through a visitor's node of its own.
Runtime join_standing(const Registry& code, const StartOptions& options, const std::string& address);

}  // namespace troupe::detail
