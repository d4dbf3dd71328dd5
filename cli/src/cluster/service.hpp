#pragma once

#include <string>

namespace troupe::cli {

/// Serves the HTTP port and runs the jobs, in the head's process, until the daemon stops it or has gone.
/// `address` is node 1's local socket. After a failure it tells the daemon and starts again, so that the head
/// itself goes on.
void run_service(const std::string& address);

}  // namespace troupe::cli
