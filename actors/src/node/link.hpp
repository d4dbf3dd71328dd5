#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/frame.hpp"
#include "system/tls_stream.hpp"

namespace troupe::detail {

enum class ConnectionId : std::int64_t {};

/// What a link needs of the sockets under it.
class LinkSockets {
 public:
  virtual ~LinkSockets() = default;
  /// On a link to another node, answered by `on_written` as the bytes leave.
  virtual void write(ConnectionId connection, std::string_view bytes) = 0;
  virtual void hang_up(ConnectionId connection) = 0;
};

/// Whether the other node keeps its link across connections. One built with an earlier release does not.
enum class Resumes : bool { No, Yes };

/// How a dial has ended.
enum class Dialled : std::uint8_t {
  Linked,
  NoAnswer,
  Dead,     ///< Nobody listens where that node would, if it lived.
  Refused,  ///< Whoever listens there is another node, or has another token.
};

/// What a connection's handshake has settled.
struct LinkTerms {
  Resumes resumes = Resumes::No;
  std::shared_ptr<TlsStream> tls;  ///< Null for a connection in the clear.
};

/// Frees the memory that a burst has left in one of a connection's buffers. See LINK-5.
inline void release_if_empty(std::string& buffer) {
  if (buffer.empty() && buffer.capacity() > std::size_t{4} << 10U) buffer.shrink_to_fit();
}

/// The frames that pass between this node and one other, over as many connections as it takes.
///
/// Each side keeps what it has sent until the other acknowledges it, and sends it again on each new
/// connection. The receiver drops what it has had. So connections may overlap, and neither side needs to know
/// which the other uses.
///
/// LINK-2 (heartbeats first): a heartbeat waits behind `max_in_flight` bytes and one batch at most.
/// LINK-3 (exactly once): every other frame arrives once and in order, whichever connections break.
/// LINK-4 (bounded): at most `max_unacknowledged` bytes and one batch are kept for sending again.
/// LINK-5 (small when idle): each end of an idle link keeps under 64 KiB, with all its buffers and TLS.
class Link {
 public:
  static constexpr std::size_t max_in_flight = std::size_t{256} << 10U;
  static constexpr std::size_t max_unacknowledged = std::size_t{16} << 20U;
  static constexpr std::size_t bytes_per_ack = std::size_t{32} << 10U;
  static constexpr std::size_t max_unacknowledged_when_idle = std::size_t{8} << 10U;

  /// What another Link needs in order to take this one's place.
  struct Progress {
    std::uint64_t acknowledged = 0;
    std::string unacknowledged;
    std::uint64_t received = 0;
  };

  Link(LinkSockets& sockets, NodeId self, NodeId peer) : sockets_{sockets}, self_{self}, peer_{peer} {}

  [[nodiscard]] bool is_connected() const { return outgoing_.has_value(); }
  [[nodiscard]] bool resumes() const { return resumes_ == Resumes::Yes; }
  /// The bytes that wait for their turn.
  [[nodiscard]] std::size_t queued() const { return end_ - sent_; }

  /// How many bytes the other side has acknowledged, if more than that have been given to `send`.
  [[nodiscard]] std::optional<std::uint64_t> stuck_at() const {
    return acknowledged_ < end_ ? std::optional{acknowledged_} : std::nullopt;
  }

  [[nodiscard]] std::uint64_t received() const { return received_; }
  [[nodiscard]] Progress progress() const;
  /// Comes before anything else.
  void resume_from(Progress progress);

  void send(std::string frames);
  /// Overtakes the queue. Without a connection, only the latest is kept.
  void send_heartbeat(const Frame& heartbeat);

  void add_connection(ConnectionId id, Resumes resumes);
  /// Returns whether the link needed it, and so needs another.
  bool remove_connection(ConnectionId id);
  /// Tells the other side that the link has ended, and hangs up.
  void end(const std::string& why);

  void on_written(ConnectionId id, std::size_t bytes);
  /// Returns whether the frame is to be passed on: not if it is the link's own, or has come before. Throws
  /// InvalidData if the other side breaks the rules.
  [[nodiscard]] bool receive(ConnectionId id, const Frame& frame);
  /// Follows the frames that arrived together, which may be the last for a while.
  void on_read_ended();

 private:
  struct Connection {
    std::size_t in_flight = 0;
    std::optional<LinkStart> incoming;  ///< Its offset moves on with each frame.
    bool has_delivered = false;
  };

  template <class Message>
  void write_message(ConnectionId id, const Message& message);
  void write(ConnectionId id, std::string_view bytes);
  void feed();
  void acknowledge();
  void forget_acknowledged();
  [[nodiscard]] bool is_replaced(ConnectionId id, const Connection& connection) const;
  void hang_up_replaced();

  LinkSockets& sockets_;
  NodeId self_;
  NodeId peer_;
  Resumes resumes_ = Resumes::No;
  std::map<ConnectionId, Connection> connections_;
  std::optional<ConnectionId> outgoing_;
  std::uint64_t connections_started_ = 0;
  std::uint64_t latest_incoming_ = 0;  ///< The highest number of the other side's LinkStart.

  // The batches hold the bytes from `kept_from_` to `end_`. Those up to `sent_` are on the outgoing
  // connection.
  std::deque<std::string> batches_;
  std::size_t max_batches_ = 0;  ///< A deque's index stays as large as it ever was.
  std::size_t batches_sent_ = 0;
  std::uint64_t kept_from_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::string heartbeat_;

  std::uint64_t received_ = 0;
  std::uint64_t received_at_last_ack_ = 0;
};

}  // namespace troupe::detail
