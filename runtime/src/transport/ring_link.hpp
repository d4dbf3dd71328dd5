#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>
#include <string>

#include "protocol/inboxes.hpp"
#include "system/posix.hpp"
#include "system/socket.hpp"
#include "transport/ring.hpp"

namespace troupe::detail {

/// Every ring is polled, so past this many, further neighbours are reached through the node.
inline constexpr std::size_t max_ring_links = 128;

/// A pair of rings to a neighbour on the same node. The socket carries the rings' memory, then wake-ups, then
/// the end of file that shows that the neighbour has gone.
struct RingLink {
  static constexpr std::size_t bytes = 2 * sizeof(Ring);

  Fd socket;
  Mapping memory;
  Ring* in = nullptr;  ///< Null until the memory has come.
  Ring* out = nullptr;
  std::string received;
  std::string unsent;
  bool closed = false;

  /// Throws if the neighbour is gone, or descriptors have run out. With `asleep`, its first write wakes us.
  static std::unique_ptr<RingLink> dial(const std::string& folder, Address self, Address neighbour,
                                        bool asleep) {
    auto link =
        std::make_unique<RingLink>(RingLink{.socket = connect_to(process_endpoint(folder, neighbour))});
    const Fd shared = shared_memory("troupe-ring", bytes);
    link->attach(shared, true);
    if (asleep) link->in->await_bytes();
    send_descriptor(link->socket, shared, wire::encode(self));
    return link;
  }

  void attach(const Fd& shared, bool dialled) {
    memory = Mapping{shared, bytes, Access::ReadWrite};
    auto* rings = reinterpret_cast<Ring*>(memory.data());
    out = &rings[dialled ? 0 : 1];
    in = &rings[dialled ? 1 : 0];
  }

  /// Adds what has come to `received`, and returns whether there was any.
  bool read() {
    if (in == nullptr || !in->read(received)) return false;
    if (in->writer_needs_wake()) wake_neighbour();
    return true;
  }

  /// Returns whether all of `unsent` has gone. If not, the neighbour wakes us once there is room.
  bool flush() {
    unsent.erase(0, out->write(unsent));
    if (!unsent.empty()) {
      out->await_room();
      unsent.erase(0, out->write(unsent));
    }
    if (out->reader_needs_wake()) wake_neighbour();
    return unsent.empty();
  }

  /// For a socket that is readable. It may set `closed`.
  void take_wakes() {
    std::array<char, 256> wakes{};
    // NOLINTNEXTLINE(*.BlockInCriticalSection): it does not block.
    const ssize_t count = recv(socket.get(), wakes.data(), wakes.size(), MSG_DONTWAIT);
    closed = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  }

  void wake_neighbour() const { send(socket.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }
};

/// Passes on the whole frames at the start of `stream`, and removes them. Returns whether there were any.
template <class Handle>
bool deliver_frames(std::string& stream, Handle handle) {
  std::string_view rest = stream;
  while (const std::optional<Frame> frame = take_frame(rest)) handle(*frame);
  const std::size_t used = stream.size() - rest.size();
  stream.erase(0, used);
  return used != 0;
}

}  // namespace troupe::detail
