#pragma once

#include <troupe/runtime/error.hpp>

namespace troupe::detail {

/// Trying again would not help: nobody listens there, or whoever does has refused the caller.
struct TurnedAway : Disconnected {
  using Disconnected::Disconnected;
};

struct NotListening : TurnedAway {
  using TurnedAway::TurnedAway;
};

}  // namespace troupe::detail
