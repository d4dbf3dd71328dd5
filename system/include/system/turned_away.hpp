#pragma once

#include <troupe/runtime/error.hpp>

namespace troupe::detail {

/// A connection failure that a retry would not fix: nothing listens there, or the peer has rejected the
/// handshake.
struct TurnedAway : Disconnected {
  using Disconnected::Disconnected;
};

struct NotListening : TurnedAway {
  using TurnedAway::TurnedAway;
};

}  // namespace troupe::detail
