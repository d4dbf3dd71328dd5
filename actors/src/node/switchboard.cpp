#include "node/switchboard.hpp"

#include <fmt/core.h>

#include <utility>

namespace troupe::detail {
namespace {

constexpr std::size_t largest_hello = 1024;

}  // namespace

Switchboard::Switchboard(Exchange& exchange, NodeId self, std::string head_endpoint)
    : exchange_{exchange}, self_{self} {
  if (self != head_node) peers_[head_node].endpoint = std::move(head_endpoint);
}

template <class Message, Takes<Message> To>
void Switchboard::post(To to, const Message& message) {
  route({address(), to, kind_of<Message>, wire::encode(message)});
}

void Switchboard::on_accept(ConnectionId id) { connections_[id] = {id}; }

void Switchboard::on_data(ConnectionId id, std::string_view bytes) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  Connection& connection = found->second;
  const bool continues = !connection.received.empty();
  std::string_view rest = continues ? connection.received.append(bytes) : bytes;
  try {
    while (const auto frame = take_frame(rest, connection.peer ? largest_frame : largest_hello)) {
      if (connection.peer) {
        route(*frame);
      } else {
        greet(connection, *frame);
      }
    }
    if (continues) {
      connection.received.erase(0, connection.received.size() - rest.size());
    } else {
      connection.received = rest;
    }
  } catch (const Error& error) {
    append_frame(output_of(connection),
                 {.kind = kind_of<Refused>, .body = wire::encode(Refused{error.what()})});
    flush();
    exchange_.hang_up(id);
    drop(id);
    flush();
    return;
  }
  flush(connection.peer.is_process() ? std::optional{id} : std::nullopt);
}

void Switchboard::greet(Connection& connection, const Frame& frame) {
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
  connection.peer = process;
  post(node_at(self_), ProcessConnected{process});
}

void Switchboard::on_written(ConnectionId id, std::size_t bytes) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  found->second.in_flight -= bytes;
  feed(found->second);
}

void Switchboard::on_closed(ConnectionId id) {
  drop(id);
  flush();
}

void Switchboard::drop(ConnectionId id) {
  const auto entry = connections_.extract(id);
  if (!entry) return;
  release_senders(entry.mapped());
  const Address peer = entry.mapped().peer;
  if (peer.is_process()) {
    processes_.erase(peer.slot);
    post(node_at(self_), ProcessDisconnected{peer});
  } else if (peer) {
    report_unreachable(peer.node);
  }
}

void Switchboard::report_unreachable(NodeId node) {
  Peer& peer = peers_[node];
  peer.connection = nullptr;
  if (std::exchange(peer.unreachable, true)) return;
  if (node == head_node) {
    exchange_.on_head_lost();
  } else {
    post(head_address, NodeUnreachable{node});
  }
}

void Switchboard::send(const Frame& frame) {
  route(frame);
  flush();
}

void Switchboard::route(const Frame& frame) {
  if (frame.to.node != self_) {
    route_to_node(frame);
  } else if (frame.to.is_process()) {
    if (const auto found = processes_.find(frame.to.slot); found != processes_.end()) {
      append_frame(output_of(*found->second), frame);
    }
  } else if (frame.to.slot == Slot::Switchboard) {
    dispatch(SwitchboardInbox{}, frame, *this);
  } else {
    exchange_.deliver(frame);
  }
}

void Switchboard::route_to_node(const Frame& frame) {
  if (!frame.to) return;
  Peer& peer = peers_[frame.to.node];
  if (peer.death) {
    // The sender may have started after the news went round.
    if (is_any_of<Watch, ReadChunk, AskStoreStats, ListTasks, ListObjects>(frame))
      post(frame.from, *peer.death);
    return;
  }
  connect(frame.to.node, peer);
  if (peer.unreachable) return;
  if (peer.connection == nullptr) {
    append_frame(peer.backlog, frame);
  } else if (frame.kind == kind_of<Heartbeat>) {
    std::string urgent;
    append_frame(urgent, frame);
    write_to(*peer.connection, urgent);
  } else {
    append_frame(output_of(*peer.connection), frame);
  }
}

void Switchboard::connect(NodeId node, Peer& peer) {
  if (peer.connection != nullptr || peer.unreachable || peer.endpoint.empty()) return;
  if (!std::exchange(peer.dialled, true)) exchange_.dial(node, peer.endpoint);
}

void Switchboard::on_link(NodeId node, std::optional<ConnectionId> id) {
  Peer& peer = peers_[node];
  if (!id) {
    if (peer.connection == nullptr) report_unreachable(node);
  } else if (peer.unreachable) {
    exchange_.hang_up(*id);
  } else {
    Connection& connection = connections_[*id] = {.id = *id, .peer = switchboard_at(node)};
    if (peer.connection == nullptr) {
      peer.connection = &connection;
      output_of(connection) += std::exchange(peer.backlog, {});
    }
  }
  flush();
}

void Switchboard::on(Address /*from*/, const NodeReachable& message) {
  Peer& peer = peers_[message.node];
  peer.endpoint = message.endpoint;
  if (!peer.backlog.empty()) connect(message.node, peer);
}

void Switchboard::on(Address /*from*/, const NodeGone& message) {
  peers_[message.node] = {.death = message, .unreachable = true};
  for (auto& [id, connection] : connections_) {
    if (connection.peer.node != message.node) continue;
    exchange_.hang_up(id);
    release_senders(connection);
  }
  std::erase_if(connections_, [&](const auto& entry) { return entry.second.peer.node == message.node; });
  for (const Slot slot : {Slot::Placement, Slot::Head, Slot::Store}) post(Address{self_, slot}, message);
  for (const auto& [slot, connection] : processes_) post(Address{self_, slot}, message);
}

std::string& Switchboard::output_of(Connection& connection) {
  if (connection.unsent.empty()) unflushed_.push_back(connection.id);
  return connection.unsent;
}

void Switchboard::flush(std::optional<ConnectionId> sender) {
  for (const ConnectionId id : unflushed_) {
    const auto found = connections_.find(id);
    if (found == connections_.end() || found->second.unsent.empty()) continue;
    Connection& connection = found->second;
    if (!connection.peer || connection.peer.is_process()) {
      exchange_.write(id, connection.unsent);
    } else if (connection.in_flight < most_in_flight) {
      write_to(connection, connection.unsent);
    } else {
      connection.queued += connection.batches.emplace_back(connection.unsent).size();
      if (sender && connection.queued >= most_queued) {
        connection.held_up.insert(*sender);
        exchange_.set_reading(*sender, false);
      }
    }
    connection.unsent.clear();
  }
  unflushed_.clear();
}

/// Leaves batches waiting only if the link is full, so that no later one can overtake them.
void Switchboard::feed(Connection& link) {
  for (; !link.batches.empty() && link.in_flight < most_in_flight; link.batches.pop_front()) {
    link.queued -= link.batches.front().size();
    write_to(link, link.batches.front());
  }
  if (link.queued <= most_queued / 2) release_senders(link);
}

void Switchboard::write_to(Connection& link, std::string_view bytes) {
  link.in_flight += bytes.size();
  exchange_.write(link.id, bytes);
}

void Switchboard::release_senders(Connection& link) {
  for (const ConnectionId sender : std::exchange(link.held_up, {})) {
    if (connections_.contains(sender)) exchange_.set_reading(sender, true);
  }
}

}  // namespace troupe::detail
