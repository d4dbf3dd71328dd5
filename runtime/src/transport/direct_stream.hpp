#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "protocol/frame.hpp"
#include "protocol/retransmit_buffer.hpp"

namespace troupe::detail {

/// The frames between this process and one on another node, over two routes: the routers, which lose
/// nothing, and a socket of the pair's own, which may stop at any byte.
///
/// A frame takes the socket only once all that took the routers is acknowledged. A frame that takes the
/// routers follows a copy of all that is unacknowledged. So neither route ever runs ahead of what the
/// receiver has, and the receiver only has to drop what it has had.
///
/// DIRECT-1 (exactly once): frames arrive once and in order, wherever the socket stops, if `end` follows.
/// DIRECT-2 (last messages): what has gone to the socket is also in the RetransmitBuffer until it is
/// acknowledged. The node sends these before it tells of the process's death, and the socket brings nothing
/// new after that.
/// DIRECT-3 (fences): a message to a system actor passes no frame of the pair's, and none passes it, on the
/// way to the router. So SealBlock precedes CallDone, and a program's last calls precede EndJob.
/// DIRECT-4 (bounded): at most `RetransmitBuffer::capacity` bytes are kept, and about as many wait for the
/// socket. The rest take the routers, where LINK-1 holds.
class DirectStream {
 public:
  enum class Via : bool { Node, Socket };

  /// `to_node` holds all that this process is about to write to its node.
  DirectStream(Address self, Address peer, std::string& to_node)
      : self_{self}, peer_{peer}, to_node_{to_node} {}

  /// The socket is there. Before this and after `end`, frames go to the node and are not counted.
  void open(RetransmitBuffer& kept) { kept_ = &kept; }
  /// Gives the socket up. `receive` is still needed until the peer has done so too.
  void end();

  void send(const Frame& frame);
  /// Comes before each message to a system actor.
  void fence();
  /// Acknowledges what has come, unless a frame has done so.
  void acknowledge();

  /// Returns whether the frame is to be passed on: not if it is a mark, or has come before. Throws
  /// InvalidData if the peer breaks the rules.
  [[nodiscard]] bool receive(Via via, const Frame& frame);

  /// The caller takes bytes off its front.
  [[nodiscard]] std::string& to_socket() { return to_socket_; }
  /// How far the peer has read the socket, if more than that has been sent on it.
  [[nodiscard]] std::optional<std::uint64_t> stuck_at() const {
    return read_by_peer_ < socket_.sent ? std::optional{read_by_peer_} : std::nullopt;
  }
  /// Grows with each frame that is counted, in either direction.
  [[nodiscard]] std::uint64_t traffic() const { return end_ + received_; }

 private:
  struct Route {
    std::uint64_t sent = 0;  ///< The end of the last frame sent this way.
    bool owes_mark = true;
    std::optional<std::uint64_t> incoming;  ///< The offset of the next frame. None before the first mark.
  };

  [[nodiscard]] bool may_use_socket(std::size_t size) const;
  void mark(Via via, std::uint64_t offset);
  void copy_kept_to_node();
  void take_mark(Route& route, const DirectMark& mark);

  Address self_;
  Address peer_;
  std::string& to_node_;
  std::string to_socket_;
  RetransmitBuffer* kept_ = nullptr;
  Route node_;
  Route socket_;

  std::uint64_t end_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t read_by_peer_ = 0;
  bool fenced_ = true;  ///< At first too, since frames that were not counted may be on their way.

  std::uint64_t received_ = 0;
  std::uint64_t received_at_last_mark_ = 0;
  std::uint64_t read_from_socket_ = 0;
  wire::Output mark_;
};

}  // namespace troupe::detail
