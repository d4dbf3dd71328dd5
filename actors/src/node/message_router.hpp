#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "heartbeats.hpp"
#include "node/link.hpp"
#include "protocol/frame.hpp"

namespace troupe::detail {

class DirectConnections;

/// What the router needs of the process that hosts it.
class RouterHost : public LinkSockets {
 public:
  [[nodiscard]] virtual Time time() const = 0;
  /// Answered later by MessageRouter::on_dial_ended, which follows on_link if it has worked.
  virtual void dial(NodeId peer, const std::string& endpoint) = 0;
  /// Stops or goes on reading from a process. What it wrote must still come before the report of its closing.
  virtual void set_reading(ConnectionId connection, bool reading) = 0;
  /// Hands a frame to one of this node's system actors, if it has one in that slot.
  virtual void deliver(const Frame& frame) = 0;
  /// The node has left the cluster, and should end once what has been written has left.
  virtual void on_left(const std::string& why) = 0;
  virtual void on_node_gone(NodeId /*node*/) {}
};

enum class HeadRuns : bool { InNode, InOwnProcess };

/// Routes a node's frames among its system actors, its processes and the other nodes. What arrives
/// together leaves together, so pipelined calls cross the network in batches. A connection to another node
/// that breaks is made again, and that node is reported as unreachable only if this fails.
/// The head's process has a link to node 1 alone, which passes its messages on.
///
/// LINK-1 (bounded): once `max_queued` bytes wait for a link, the processes that add to them are not read.
class MessageRouter : private LinkSockets {
 public:
  static constexpr std::size_t max_queued = std::size_t{16} << 20U;

  /// Without `direct`, this node's processes get no direct connections.
  MessageRouter(RouterHost& host, NodeId self, std::string head_endpoint, DirectConnections* direct = nullptr,
                HeadRuns head_runs = HeadRuns::InOwnProcess);

  /// A process has connected to the node's private socket.
  void on_accept(ConnectionId id);
  /// Another node has passed the handshake, whichever side dialled.
  void on_link(NodeId node, ConnectionId id, Resumes resumes);
  void on_dial_ended(NodeId node, Dialled dialled);
  void on_data(ConnectionId id, std::string_view bytes);
  void on_written(ConnectionId id, std::size_t bytes);
  void on_closed(ConnectionId id);
  /// For frames from this node's system actors.
  void send(const Frame& frame);

  void on(Address from, const NodeReachable& message);
  void on(Address from, const NodeGone& message);
  void on(Address from, const LinkEnded& message);
  void on(Address from, const HeadGrace& message);
  void on(Address from, const LeaveCluster& message);
  void on(Address from, const AwaitDirect& message);
  void on(Address from, const CloseDirect& message);

 private:
  struct Peer {
    Peer(LinkSockets& sockets, NodeId self, NodeId node) : node{node}, link{sockets, self, node} {}

    NodeId node;
    Link link;
    std::string endpoint;
    std::string unsent;
    std::set<ConnectionId> held_up;  ///< Processes that are not read until the link's queue has shrunk.
    std::optional<NodeGone> death;
    bool unreachable = false;
    std::string why_ended;  ///< For the other node to hear.
    bool dialling = false;
    bool linked_since_dial = false;
    int unanswered_heartbeats = 0;
    std::optional<std::uint64_t> stuck_at;  ///< These two: as it was when a connection was lost.
    Time stuck_since;
  };

  struct Connection {
    ConnectionId id{};
    Address process;       ///< Empty before its Hello, and for another node.
    Peer* peer = nullptr;  ///< For another node.
    std::string received;
    std::string unsent;
  };

  [[nodiscard]] Address address() const { return router_at(self_); }
  template <class Message, Takes<Message> To>
  void post(To to, const Message& message);
  void take(Connection& connection, const Frame& frame);
  void route(const Frame& frame);
  void route_to(NodeId node, const Frame& frame);
  Peer& peer_of(NodeId node);
  void dial(Peer& peer);
  [[nodiscard]] bool makes_no_progress(Peer& peer);
  void end_link(Peer& peer, std::string why);
  void report_unreachable(Peer& peer, const std::string& why);
  void leave(const std::string& why);
  void greet(Connection& connection, const Frame& frame);
  void refuse(Connection& connection, const std::string& why);
  void drop(ConnectionId id);
  void route_last_frames(Address process);
  std::string& output_of(Connection& connection);
  /// `sender` is the process whose frames these were, if one's.
  void flush(std::optional<ConnectionId> sender = std::nullopt);
  void release_senders_if_room(Peer& peer);

  void write(ConnectionId connection, std::string_view bytes) override { host_.write(connection, bytes); }
  void hang_up(ConnectionId connection) override;

  RouterHost& host_;
  NodeId self_;
  HeadRuns head_runs_;
  Duration head_grace_ = longest_silence;  ///< Until the head has said.
  bool has_left_ = false;
  DirectConnections* direct_;
  std::unordered_map<ConnectionId, Connection> connections_;
  std::unordered_map<Slot, Connection*> processes_;
  std::unordered_map<NodeId, Peer> peers_;
  std::vector<ConnectionId> unflushed_;
  std::vector<Peer*> unflushed_peers_;
  std::vector<ConnectionId> hung_up_;  ///< They go at the next flush, since one of them may be being read.
  std::uint32_t next_driver_ = static_cast<std::uint32_t>(Slot::FirstProcess) + 1;
};

}  // namespace troupe::detail
