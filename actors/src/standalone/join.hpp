#pragma once

#include <troupe/actors/runtime.hpp>

#include <memory>
#include <string>

#include "bundle/worker_program.hpp"

namespace troupe::detail {

/// Joins the standalone cluster whose head is at `address`: through a node on this machine if there is one,
/// and otherwise through a visitor's node of its own.
Runtime join_standalone(const Registry& code, const StartOptions& options,
                        const std::shared_ptr<const WorkerProgram>& program, const std::string& address);

}  // namespace troupe::detail
