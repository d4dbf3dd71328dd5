#pragma once

// How two processes on different nodes get a connection of their own, and give it up again.

#include <cstdint>
#include <string>

#include "protocol/address.hpp"

namespace troupe::detail {

/// Names one direct connection. The process that offers it makes the id.
using DirectId = OwnedId<struct DirectTag>;

// Between the two processes. All but a mark go through the routers.

/// Answered by AcceptDirect or EndDirect. A process of the first release does not answer.
struct OfferDirect {
  DirectId id;
};
struct AcceptDirect {
  DirectId id;
};
/// Offsets count the bytes of the other frames that one process has sent the other since its first mark.
struct DirectMark {
  std::uint64_t offset = 0;  ///< Of the frame that follows on the same route.
  std::uint64_t received = 0;
  std::uint64_t read_from_socket = 0;  ///< The end of the last frame that came that way.
};
/// Each side sends one. It follows every frame that was counted.
struct EndDirect {
  DirectId id;
};

// From a process to its own router.

/// The process listens at its `direct_endpoint`. The node of the one that made the offer dials.
struct AwaitDirect {
  DirectId id;
  Address peer;
};
/// The node no longer needs the frames that were kept for this connection.
struct CloseDirect {
  DirectId id;
};

/// A node sends this to its process twice: with the memory for the RetransmitBuffer, and then with the
/// socket. Its size is fixed.
struct DirectHandoff {
  DirectId id;
  bool encrypted = false;
  std::string key = std::string(32, '\0');  ///< For this connection alone.
};

}  // namespace troupe::detail
