#pragma once

#include <troupe/runtime/error.hpp>

namespace troupe::cli {

/// The head is stopping, or at a limit. Any other Disconnected passes by itself, so its answer tells the
/// client to try again.
struct RequestRefused : Disconnected {
  using Disconnected::Disconnected;
};

}  // namespace troupe::cli
