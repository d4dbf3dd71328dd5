#include "node/message_router.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "node/direct_connections.hpp"

namespace troupe::detail {
namespace {

/// A firewall may drop a connection without a word, and TCP takes longer to notice than the head waits.
constexpr int heartbeats_before_redial = 4;

constexpr std::size_t largest_hello = 1024;

constexpr std::string_view connection_lost = "the connection closed, and could not be made again";

}  // namespace

MessageRouter::MessageRouter(RouterHost& host, NodeId self, std::string head_endpoint,
                             DirectConnections* direct, HeadRuns head_runs)
    : host_{host}, self_{self}, head_runs_{head_runs}, direct_{direct} {
  if (self != head_node) peer_of(head_node).endpoint = std::move(head_endpoint);
}

template <class Message, Takes<Message> To>
void MessageRouter::post(To to, const Message& message) {
  route({address(), to, kind_of<Message>, wire::encode(message)});
}

void MessageRouter::on_accept(ConnectionId id) { connections_[id] = {id}; }

void MessageRouter::on_data(ConnectionId id, std::string_view bytes) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  Connection& connection = found->second;
  const bool continues = !connection.received.empty();
  std::string_view rest = continues ? connection.received.append(bytes) : bytes;
  try {
    const auto limit = [&] { return connection.peer || connection.process ? largest_frame : largest_hello; };
    while (const auto frame = take_frame(rest, limit())) take(connection, *frame);
    if (continues) {
      connection.received.erase(0, connection.received.size() - rest.size());
    } else {
      connection.received = rest;
    }
  } catch (const Error& error) {
    refuse(connection, error.what());
    return;
  }
  if (connection.peer) {
    release_if_empty(connection.received);
    connection.peer->link.on_read_ended();
    connection.peer->unanswered_heartbeats = 0;
    release_senders_if_room(*connection.peer);
  }
  flush(connection.process ? std::optional{id} : std::nullopt);
}

void MessageRouter::take(Connection& connection, const Frame& frame) {
  if (!connection.peer && !connection.process) {
    greet(connection, frame);
  } else if (connection.process || connection.peer->link.receive(connection.id, frame)) {
    route(frame);
  }
}

void MessageRouter::refuse(Connection& connection, const std::string& why) {
  if (connection.peer) {
    report_unreachable(*connection.peer, why);  // On a new connection it would say the same again.
  } else {
    const ConnectionId id = connection.id;
    append_frame(output_of(connection), {.kind = kind_of<Refused>, .body = wire::encode(Refused{why})});
    flush();
    host_.hang_up(id);
    drop(id);
  }
  flush();
}

void MessageRouter::greet(Connection& connection, const Frame& frame) {
  if (frame.kind != kind_of<Hello>) throw InvalidData{"this is not Troupe's protocol"};
  const auto hello = wire::decode<Hello>(frame.body);
  if (hello.version != protocol_version) {
    throw Unsupported{fmt::format("it speaks protocol version {}, and the caller speaks {}", protocol_version,
                                  hello.version)};
  }
  const Address process =
      hello.self ? hello.self : Address{self_, Slot{std::exchange(next_driver_, next_driver_ + 2)}};
  if (process.node != self_ || !process.is_process() ||
      !processes_.try_emplace(process.slot, &connection).second) {
    throw AlreadyExists{"that address is taken"};
  }
  connection.process = process;
  post(node_at(self_), ProcessConnected{process});
}

void MessageRouter::on_written(ConnectionId id, std::size_t bytes) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  Peer& peer = *found->second.peer;
  peer.link.on_written(id, bytes);
  release_senders_if_room(peer);
}

void MessageRouter::on_closed(ConnectionId id) {
  drop(id);
  flush();
}

void MessageRouter::drop(ConnectionId id) {
  const auto entry = connections_.extract(id);
  if (!entry) return;
  if (const Address process = entry.mapped().process) {
    processes_.erase(process.slot);
    route_last_frames(process);
    post(node_at(self_), ProcessDisconnected{process});
  }
  Peer* peer = entry.mapped().peer;
  if (peer == nullptr || !peer->link.remove_connection(id)) return;
  if (peer->node == head_process) return;  // The next process comes with a connection.
  if (peer->link.resumes() && !makes_no_progress(*peer)) {
    dial(*peer);
  } else {
    report_unreachable(*peer, std::string{connection_lost});
  }
}

/// Whether the link has kept reconnecting without delivering anything, for as long as a node may be silent.
bool MessageRouter::makes_no_progress(Peer& peer) {
  const std::optional<std::uint64_t> stuck_at = peer.link.stuck_at();
  if (!stuck_at || stuck_at != peer.stuck_at) peer.stuck_since = host_.time();
  peer.stuck_at = stuck_at;
  const Duration grace = peer.node == head_node ? head_grace_ : Duration{};
  return host_.time() - peer.stuck_since > std::max<Duration>(longest_silence, grace);
}

void MessageRouter::hang_up(ConnectionId connection) {
  host_.hang_up(connection);
  hung_up_.push_back(connection);
}

void MessageRouter::end_link(Peer& peer, std::string why) {
  peer.unreachable = true;
  peer.why_ended = std::move(why);
  peer.unsent.clear();
  peer.link.end(peer.why_ended);
  release_senders_if_room(peer);
}

void MessageRouter::report_unreachable(Peer& peer, const std::string& why) {
  if (peer.unreachable) return;
  end_link(peer, why);
  if (peer.node == head_node || peer.node == head_process) {
    leave(fmt::format("node {} has lost the head: {}", troupe::to_string(self_), why));
  } else {
    post(head_address, NodeUnreachable{peer.node});
  }
}

void MessageRouter::leave(const std::string& why) {
  if (std::exchange(has_left_, true)) return;
  for (const auto& [slot, connection] : processes_) {
    if (connection->process.is_driver()) post(connection->process, Refused{why});
  }
  for (auto& [node, peer] : peers_) end_link(peer, why);
  host_.on_left(why);
}

void MessageRouter::send(const Frame& frame) {
  route(frame);
  flush();
}

void MessageRouter::route(const Frame& frame) {
  if (frame.to.node != self_) {
    if (frame.to) route_to(frame.to.node, frame);
  } else if (is_in_head(frame.to) && head_runs_ == HeadRuns::InOwnProcess) {
    route_to(head_process, frame);
  } else if (frame.to.is_process()) {
    if (const auto found = processes_.find(frame.to.slot); found != processes_.end()) {
      append_frame(output_of(*found->second), frame);
    }
  } else if (frame.to.slot == Slot::Router) {
    dispatch(RouterInbox{}, frame, *this);
  } else {
    host_.deliver(frame);
  }
}

void MessageRouter::route_to(NodeId node, const Frame& frame) {
  if (has_left_) return;
  Peer& peer = peer_of(node);
  if (peer.death) {
    // The sender may have started after NodeGone was broadcast.
    if (is_any_of<Watch, ReadChunk, AskStoreStats, ListTasks, ListObjects>(frame))
      post(frame.from, *peer.death);
    return;
  }
  if (peer.unreachable) return;
  if (!peer.link.is_connected()) dial(peer);
  if (is_any_of<Heartbeat>(frame)) {
    peer.link.send_heartbeat(frame);
    if (++peer.unanswered_heartbeats % heartbeats_before_redial == 0 && peer.link.resumes()) dial(peer);
    return;
  }
  if (peer.unsent.empty()) unflushed_peers_.push_back(&peer);
  append_frame(peer.unsent, frame);
}

MessageRouter::Peer& MessageRouter::peer_of(NodeId node) {
  LinkSockets& sockets = *this;
  return peers_.try_emplace(node, sockets, self_, node).first->second;
}

void MessageRouter::dial(Peer& peer) {
  if (peer.endpoint.empty() || std::exchange(peer.dialling, true)) return;
  peer.linked_since_dial = false;
  host_.dial(peer.node, peer.endpoint);
}

void MessageRouter::on_link(NodeId node, ConnectionId id, Resumes resumes) {
  Peer& peer = peer_of(node);
  peer.linked_since_dial = true;
  connections_[id] = {.id = id, .peer = &peer};
  peer.link.add_connection(id, resumes);
  if (peer.unreachable) peer.link.end(peer.why_ended);
  flush();
}

void MessageRouter::on_dial_ended(NodeId node, Dialled dialled) {
  Peer& peer = peer_of(node);
  peer.dialling = false;
  if (peer.link.is_connected() || peer.unreachable) return;
  // The node actor says when the grace is over.
  const bool waits_for_head =
      node == head_node && dialled == Dialled::NoAnswer && head_grace_ > Duration::zero();
  if (peer.linked_since_dial || waits_for_head) {
    dial(peer);
  } else if (dialled == Dialled::Refused) {
    report_unreachable(peer, "whoever is at its address now refuses the link");
  } else {
    report_unreachable(peer, std::string{connection_lost});
  }
  flush();
}

void MessageRouter::on(Address /*from*/, const NodeReachable& message) {
  Peer& peer = peer_of(message.node);
  peer.endpoint = message.endpoint;
  const bool is_wanted = peer.link.queued() > 0 || !peer.unsent.empty() || peer.link.resumes();
  if (is_wanted && !peer.link.is_connected() && !peer.unreachable) dial(peer);
}

void MessageRouter::on(Address /*from*/, const NodeGone& message) {
  Peer& peer = peer_of(message.node);
  peer.death = message;
  end_link(peer, "the head gave this node up, because " + message.why);
  host_.on_node_gone(message.node);
  for (const Slot slot : {Slot::Placement, Slot::Head, Slot::Store, Slot::Monitor})
    post(Address{self_, slot}, message);
  for (const auto& [slot, connection] : processes_) post(Address{self_, slot}, message);
}

void MessageRouter::on(Address from, const LinkEnded& message) {
  report_unreachable(peer_of(from.node), message.why);
}

void MessageRouter::on(Address /*from*/, const HeadGrace& message) { head_grace_ = message.time; }

void MessageRouter::on(Address /*from*/, const LeaveCluster& message) { leave(message.why); }

void MessageRouter::on(Address from, const AwaitDirect& message) {
  if (direct_ == nullptr) return;
  const Peer& peer = peer_of(message.peer.node);
  // A node that cannot resume a link is of the first release.
  direct_->expect(from, message, peer.link.resumes() && !peer.unreachable ? peer.endpoint : "");
}

void MessageRouter::on(Address /*from*/, const CloseDirect& message) {
  if (direct_ != nullptr) direct_->close(message.id);
}

void MessageRouter::route_last_frames(Address process) {
  if (direct_ == nullptr) return;
  const std::string frames = direct_->take_last_frames(process);
  std::string_view rest = frames;
  try {
    while (const std::optional<Frame> frame = take_frame(rest)) {
      if (frame->from == process && frame->to.is_process()) route(*frame);
    }
  } catch (const LimitExceeded&) {  // NOLINT(*-empty-catch): a crash may have written over them.
  }
}

std::string& MessageRouter::output_of(Connection& connection) {
  if (connection.unsent.empty()) unflushed_.push_back(connection.id);
  return connection.unsent;
}

void MessageRouter::flush(std::optional<ConnectionId> sender) {
  for (const ConnectionId id : hung_up_) connections_.erase(id);
  hung_up_.clear();
  for (const ConnectionId id : unflushed_) {
    const auto found = connections_.find(id);
    if (found == connections_.end() || found->second.unsent.empty()) continue;
    host_.write(id, found->second.unsent);
    found->second.unsent.clear();
  }
  unflushed_.clear();
  for (Peer* peer : unflushed_peers_) {
    if (peer->unsent.empty()) continue;
    peer->link.send(std::exchange(peer->unsent, {}));
    if (!sender || peer->link.queued() < max_queued) continue;
    peer->held_up.insert(*sender);
    host_.set_reading(*sender, false);
  }
  unflushed_peers_.clear();
}

void MessageRouter::release_senders_if_room(Peer& peer) {
  if (peer.held_up.empty() || peer.link.queued() > max_queued / 2) return;
  for (const ConnectionId sender : std::exchange(peer.held_up, {})) {
    if (connections_.contains(sender)) host_.set_reading(sender, true);
  }
}

}  // namespace troupe::detail
