#pragma once

namespace troupe::bench {

/// Two threads pass 64 bytes back and forth over a loopback TCP connection, with blocking calls and
/// TCP_NODELAY. A call between nodes is measured against this.
double tcp_round_trips_per_second();

}  // namespace troupe::bench
