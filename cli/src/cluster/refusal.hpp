#pragma once

#include <troupe/runtime/error.hpp>

namespace troupe::cli {

/// The head is stopping, or at a limit. Unlike any other Disconnected, this is not transient, so the HTTP
/// answer has no Retry-After.
struct RequestRefused : Disconnected {
  using Disconnected::Disconnected;
};

}  // namespace troupe::cli
