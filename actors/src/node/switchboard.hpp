#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "protocol/frame.hpp"

namespace troupe::detail {

enum class ConnectionId : std::int64_t {};

/// What the switchboard needs of the process that hosts it.
class Exchange {
 public:
  virtual ~Exchange() = default;
  /// Answered later, by Switchboard::on_link.
  virtual void dial(NodeId peer, const std::string& endpoint) = 0;
  /// On a link to another node, answered by Switchboard::on_written as the bytes leave.
  virtual void write(ConnectionId connection, std::string_view bytes) = 0;
  /// Stops or goes on reading from a process. What it wrote must still come before the news of its closing.
  virtual void set_reading(ConnectionId connection, bool reading) = 0;
  virtual void hang_up(ConnectionId connection) = 0;
  /// Hands a frame to one of this node's system actors, if it has one in that slot.
  virtual void deliver(const Frame& frame) = 0;
  virtual void on_head_lost() = 0;
};

/// Routes a node's frames among its system actors, its processes and the other nodes. What arrives
/// together leaves together, so pipelined calls cross the network in batches.
///
/// LINK-1 (bounded): once `most_queued` bytes wait for a link, the processes that add to them are not read.
/// LINK-2 (heartbeats first): a heartbeat waits behind `most_in_flight` bytes and one batch at most.
class Switchboard {
 public:
  static constexpr std::size_t most_in_flight = std::size_t{256} << 10U;
  static constexpr std::size_t most_queued = std::size_t{16} << 20U;

  Switchboard(Exchange& exchange, NodeId self, std::string head_endpoint);

  /// A process has connected to the node's private socket.
  void on_accept(ConnectionId id);
  /// Another node has passed the handshake, or, with no connection, could not be reached.
  void on_link(NodeId node, std::optional<ConnectionId> id);
  void on_data(ConnectionId id, std::string_view bytes);
  void on_written(ConnectionId id, std::size_t bytes);
  void on_closed(ConnectionId id);
  /// For frames from this node's system actors.
  void send(const Frame& frame);

  void on(Address from, const NodeReachable& message);
  void on(Address from, const NodeGone& message);

 private:
  struct Connection {
    ConnectionId id{};
    Address peer;  ///< Empty before its Hello. For another node, its switchboard.
    std::string received;
    std::string unsent;
    std::deque<std::string> batches;  ///< The rest is for links alone. These wait for their turn.
    std::size_t queued = 0;
    std::size_t in_flight = 0;
    std::set<ConnectionId> held_up;
  };

  struct Peer {
    std::string endpoint;
    Connection* connection = nullptr;  ///< The first one, which keeps each direction in order.
    std::string backlog;               ///< Until there is a connection.
    std::optional<NodeGone> death;
    bool unreachable = false;
    bool dialled = false;
  };

  [[nodiscard]] Address address() const { return switchboard_at(self_); }
  template <class Message, Takes<Message> To>
  void post(To to, const Message& message);
  void route(const Frame& frame);
  void route_to_node(const Frame& frame);
  void connect(NodeId node, Peer& peer);
  void report_unreachable(NodeId node);
  void greet(Connection& connection, const Frame& frame);
  void drop(ConnectionId id);
  std::string& output_of(Connection& connection);
  /// `sender` is the process whose frames these were, if one's.
  void flush(std::optional<ConnectionId> sender = std::nullopt);
  void feed(Connection& link);
  void write_to(Connection& link, std::string_view bytes);
  void release_senders(Connection& link);

  Exchange& exchange_;
  NodeId self_;
  std::unordered_map<ConnectionId, Connection> connections_;
  std::unordered_map<Slot, Connection*> processes_;
  std::unordered_map<NodeId, Peer> peers_;
  std::vector<ConnectionId> unflushed_;
  std::uint32_t next_driver_ = static_cast<std::uint32_t>(Slot::FirstProcess) + 1;
};

}  // namespace troupe::detail
