#pragma once

// TCP and Unix sockets. Descriptors are close-on-exec. Failures throw Error.

#include <troupe/runtime/error.hpp>

#include <array>
#include <string>
#include <string_view>

#include "system/posix.hpp"

namespace troupe::detail {

/// The other machine has answered, and said that no process listens at that endpoint.
struct ConnectionRefused : IoError {
  using IoError::IoError;
};

/// An endpoint is the path of a Unix socket, or HOST:PORT.
Fd listen_at(const std::string& endpoint);
/// Waits for a connection. If accepting fails, as it does without a free descriptor, this pauses briefly and
/// returns none.
Fd accept_or_pause(const Fd& listener);
Fd connect_to(const std::string& endpoint);
/// Connects to the node at `endpoint` and says nothing. A node that runs closes such a connection at once,
/// which makes it readable; for one that is frozen, the kernel merely keeps it. Throws if nobody listens.
Fd probe_node(const std::string& endpoint);
/// The endpoint of the socket's own end.
std::string endpoint_of(const Fd& socket);
/// The other end's IPv4 address, or "this machine" for a Unix socket. Throws if the connection was reset.
std::string peer_host(const Fd& socket);
/// Whether it is a Unix socket, or its other end is on loopback. Throws as `peer_host` does.
bool is_local(const Fd& socket);

/// Two Unix sockets that are connected to each other.
std::array<Fd, 2> socket_pair();

void send_descriptor(const Fd& socket, const Fd& sent, std::string_view note);
/// Reads what send_descriptor sent into `note`, without waiting. Empty if nothing has come. Throws
/// Disconnected if the peer has gone, and IoError, leaving the message, if no descriptor is free.
Fd receive_descriptor(const Fd& socket, std::string& note);

}  // namespace troupe::detail
