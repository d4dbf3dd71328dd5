#pragma once

// Requests and replies. A message that has a `ticket` is a request. It is answered by a Reply with the same
// ticket, which holds the encoded `Response` or a failure.

#include <optional>
#include <string>

#include "protocol/call_messages.hpp"

namespace troupe::detail {

/// The `Response` of a request that returns no value.
struct Nothing {};

struct Reply {
  Ticket ticket{};
  std::optional<Failure> failure;
  std::string answer;
};

}  // namespace troupe::detail
