#pragma once

#include <troupe/runtime/error.hpp>

namespace troupe::detail {

/// A connection failure that a retry would not fix: nothing listens there, or the peer has rejected the
/// handshake.
struct ConnectionRejected : Disconnected {
  using Disconnected::Disconnected;
};

struct NotListening : ConnectionRejected {
  using ConnectionRejected::ConnectionRejected;
};

}  // namespace troupe::detail
