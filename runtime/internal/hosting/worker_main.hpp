#pragma once

#include <string>

#include "hosting/code_table.hpp"

namespace troupe::detail {

/// Turns this process into a worker. `role` is the rest of the role variable: node, slot and socket.
[[noreturn]] void run_worker(const CodeTable& code, const std::string& role);

}  // namespace troupe::detail
