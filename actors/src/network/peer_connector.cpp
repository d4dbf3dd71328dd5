#include "network/peer_connector.hpp"

#include "heartbeats.hpp"
#include "protocol/wire.hpp"
#include "system/quiet_thread.hpp"
#include "system/socket.hpp"

namespace troupe::detail {
namespace {

constexpr int max_handshakes = 512;
constexpr int max_direct_dials = 64;
constexpr std::size_t sockets_remembered = 8192;
constexpr std::size_t sockets_offered = 8;
constexpr int refusals_believed = 5;
constexpr std::chrono::milliseconds redial_pause{50};

std::string own_capabilities(const ClusterConfig& cluster) {
  return Capabilities{.resumes = true,
                      .speaks_tls = true,
                      .wants_tls = cluster.require_tls,
                      .http_certificate_sha256 = cluster.http_certificate_sha256}
      .text();
}

LinkTerms terms_with(const Capabilities& peer, std::shared_ptr<TlsStream> tls) {
  return {peer.resumes ? Resumes::Yes : Resumes::No, std::move(tls)};
}

}  // namespace

PeerConnector::PeerConnector(NodeId self, ClusterConfig cluster, std::string private_socket,
                             const std::string& state_folder)
    : self_{self},
      cluster_{std::move(cluster)},
      sockets_{{self, machine_identity(), std::move(private_socket)}} {
  if (self == head_node && !state_folder.empty()) ids_.emplace(state_folder);
}

void PeerConnector::open(Fd listener) {
  quiet_thread("troupe-connect", [this, listener = std::move(listener)] {
    accept_callers(listener);
  }).detach();
}

void PeerConnector::accept_callers(const Fd& listener) {
  while (true) {
    if (Fd socket = accept_or_pause(listener)) admit(std::move(socket));
  }
}

void PeerConnector::admit(Fd socket) {
  if (handshakes_ >= max_handshakes) return;
  ++handshakes_;
  try {
    quiet_thread("troupe-connect", [this, socket = std::move(socket)]() mutable {
      receive(std::move(socket));
      --handshakes_;
    }).detach();
  } catch (const IoError&) {
    --handshakes_;
  }
}

void PeerConnector::receive(Fd socket) {
  try {
    const auto [caller, tls, key] =
        accept_handshake(socket, cluster_.token, [&](const HandshakeRequest& said) {
          const std::string refusal = legacy_peers_.refusal_for_caller(socket, said);
          return refusal.empty() ? decide(said) : HandshakeResponse{.refusal = refusal};
        });
    if (caller.purpose == Purpose::Link) {
      on_link_(caller.node, std::move(socket), terms_with(Capabilities::parse(caller.socket), tls),
               std::nullopt);
    } else if (caller.purpose == Purpose::Direct && on_direct_) {
      on_direct_(caller.node, wire::decode<DirectId>(caller.machine), socket, key);
    }
  } catch (const Error&) {  // NOLINT(*-empty-catch): the caller has been told, if it listens.
  }
}

HandshakeResponse PeerConnector::decide(const HandshakeRequest& caller) {
  HandshakeResponse response{
      .epoch = cluster_.epoch, .locality = cluster_.locality, .http_port = cluster_.http_port};
  if (carries_frames(caller.purpose)) {
    if (caller.epoch != cluster_.epoch || caller.callee != self_) response.refusal = "that node has gone";
    response.sockets = {own_capabilities(cluster_)};
    return response;
  }
  if (self_ != head_node) return {.refusal = "that is a node, not the head"};

  if (caller.purpose == Purpose::Join) {
    if (!ids_) return {.refusal = "that cluster is embedded in a program"};
    try {
      response.node = ids_->next();
    } catch (const Error& error) {
      return {.refusal = std::string{"the head cannot give out a node id: "} + error.what()};
    }
  }

  const std::lock_guard lock{mutex_};
  if (!caller.socket.empty()) {
    const NodeId node = caller.purpose == Purpose::Join ? response.node : caller.node;
    sockets_.insert(sockets_.begin() + 1, {node, caller.machine, caller.socket});
  }
  if (sockets_.size() > sockets_remembered) sockets_.pop_back();
  if (caller.purpose == Purpose::Join || caller.machine.empty()) {
    response.sockets = {own_capabilities(cluster_)};
    return response;
  }
  for (const NodeSocket& socket : sockets_) {
    if (socket.machine == caller.machine && response.sockets.size() < sockets_offered)
      response.sockets.push_back(socket.path);
  }
  return response;
}

void PeerConnector::dial_direct(NodeId peer, const std::string& endpoint, DirectId id) {
  if (direct_dials_ >= max_direct_dials) return;
  const auto dial_once = [this, peer, endpoint, id] {
    try {
      const ClientHandshake direct = dial_and_handshake(
          endpoint, cluster_.token,
          {Purpose::Direct, self_, peer, cluster_.epoch, wire::encode(id), own_capabilities(cluster_)});
      if (capabilities_in(direct.response).speaks_tls) on_direct_(peer, id, direct.socket, direct.direct_key);
    } catch (const Error&) {  // NOLINT(*-empty-catch): the pair stays on the routers.
    }
    --direct_dials_;
  };
  ++direct_dials_;
  try {
    quiet_thread("troupe-connect", dial_once).detach();
  } catch (const IoError&) {
    --direct_dials_;
  }
}

void PeerConnector::forget(NodeId node) {
  const std::lock_guard lock{mutex_};
  std::erase_if(sockets_, [&](const NodeSocket& socket) { return socket.node == node; });
}

void PeerConnector::dial(NodeId peer, std::string endpoint) {
  quiet_thread("troupe-connect", [this, peer, endpoint = std::move(endpoint)] {
    dial_and_report(peer, endpoint);
  }).detach();
}

void PeerConnector::dial_and_report(NodeId peer, const std::string& endpoint) {
  const HandshakeRequest request{Purpose::Link, self_, peer, cluster_.epoch, "", own_capabilities(cluster_)};
  const Time give_up = std::chrono::steady_clock::now() + longest_silence;
  ClientHandshake link;
  Dialled dialled = Dialled::NoAnswer;
  int refusals = 0;
  while (!link.socket && std::chrono::steady_clock::now() < give_up) {
    try {
      ClientHandshake answered = dial_and_handshake(endpoint, cluster_.token, request);
      dialled = legacy_peers_.admits_callee(answered.socket, answered.response) ? Dialled::Linked
                                                                                : Dialled::Refused;
      if (dialled == Dialled::Refused) break;
      link = std::move(answered);
    } catch (const NotListening&) {
      // A standalone head's port is closed while its process restarts. Any other is open while its node
      // lives.
      if (peer != head_node || !cluster_.standalone) dialled = Dialled::Dead;
      if (dialled == Dialled::NoAnswer) std::this_thread::sleep_for(redial_pause);
      break;
    } catch (const ConnectionRejected&) {
      // A challenge that was damaged on the way looks like one with a wrong token.
      if (++refusals < refusals_believed) continue;
      dialled = Dialled::Refused;
      break;
    } catch (const Error&) {
      std::this_thread::sleep_for(redial_pause);
    }
  }
  on_link_(peer, std::move(link.socket), terms_with(capabilities_in(link.response), link.tls), dialled);
}

}  // namespace troupe::detail
