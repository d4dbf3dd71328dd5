#include "network/gate.hpp"

#include "heartbeats.hpp"
#include "protocol/wire.hpp"
#include "system/quiet_thread.hpp"
#include "system/socket.hpp"

namespace troupe::detail {
namespace {

constexpr int most_handshakes = 512;
constexpr int most_direct_dials = 64;
constexpr std::size_t sockets_remembered = 8192;
constexpr std::size_t sockets_offered = 8;
constexpr int refusals_believed = 5;
constexpr std::chrono::milliseconds redial_pause{50};

std::string own_offers(const Membership& membership) {
  return Offers{.resumes = true,
                .speaks_tls = true,
                .wants_tls = membership.require_tls,
                .http_certificate_sha256 = membership.http_certificate_sha256}
      .text();
}

LinkTerms terms_with(const Offers& peer, std::shared_ptr<TlsStream> tls) {
  return {peer.resumes ? Resumes::Yes : Resumes::No, std::move(tls)};
}

}  // namespace

Gate::Gate(NodeId self, Membership membership, std::string private_socket, const std::string& state_folder)
    : self_{self},
      membership_{std::move(membership)},
      sockets_{{self, machine_identity(), std::move(private_socket)}} {
  if (self == head_node && !state_folder.empty()) ids_.emplace(state_folder);
}

void Gate::open(Fd listener) {
  quiet_thread("troupe-gate", [this, listener = std::move(listener)] { accept_callers(listener); }).detach();
}

void Gate::accept_callers(const Fd& listener) {
  while (true) {
    if (Fd socket = accept_or_pause(listener)) admit(std::move(socket));
  }
}

void Gate::admit(Fd socket) {
  if (handshakes_ >= most_handshakes) return;
  ++handshakes_;
  try {
    quiet_thread("troupe-gate", [this, socket = std::move(socket)]() mutable {
      receive(std::move(socket));
      --handshakes_;
    }).detach();
  } catch (const IoError&) {
    --handshakes_;
  }
}

void Gate::receive(Fd socket) {
  try {
    const auto [caller, tls, key] =
        receive_introduction(socket, membership_.token, [&](const Introduction& said) {
          const std::string refusal = old_peers_.refusal_for_caller(socket, said);
          return refusal.empty() ? decide(said) : Reception{.refusal = refusal};
        });
    if (caller.purpose == Purpose::Link) {
      on_link_(caller.node, std::move(socket), terms_with(Offers::parse(caller.socket), tls), std::nullopt);
    } else if (caller.purpose == Purpose::Direct && on_direct_) {
      on_direct_(caller.node, wire::decode<DirectId>(caller.machine), socket, key);
    }
  } catch (const Error&) {  // NOLINT(*-empty-catch): the caller has been told, if it listens.
  }
}

Reception Gate::decide(const Introduction& caller) {
  Reception reception{
      .epoch = membership_.epoch, .locality = membership_.locality, .http_port = membership_.http_port};
  if (carries_frames(caller.purpose)) {
    if (caller.epoch != membership_.epoch || caller.callee != self_) reception.refusal = "that node has gone";
    reception.sockets = {own_offers(membership_)};
    return reception;
  }
  if (self_ != head_node) return {.refusal = "that is a node, not the head"};

  if (caller.purpose == Purpose::Join) {
    if (!ids_) return {.refusal = "that cluster is embedded in a program"};
    try {
      reception.node = ids_->next();
    } catch (const Error& error) {
      return {.refusal = std::string{"the head cannot give out a node id: "} + error.what()};
    }
  }

  const std::lock_guard lock{mutex_};
  if (!caller.socket.empty()) {
    const NodeId node = caller.purpose == Purpose::Join ? reception.node : caller.node;
    sockets_.insert(sockets_.begin() + 1, {node, caller.machine, caller.socket});
  }
  if (sockets_.size() > sockets_remembered) sockets_.pop_back();
  if (caller.purpose == Purpose::Join || caller.machine.empty()) {
    reception.sockets = {own_offers(membership_)};
    return reception;
  }
  for (const NodeSocket& socket : sockets_) {
    if (socket.machine == caller.machine && reception.sockets.size() < sockets_offered)
      reception.sockets.push_back(socket.path);
  }
  return reception;
}

void Gate::dial_direct(NodeId peer, const std::string& endpoint, DirectId id) {
  if (direct_dials_ >= most_direct_dials) return;
  const auto dial_once = [this, peer, endpoint, id] {
    try {
      const Introduced direct = introduce(
          endpoint, membership_.token,
          {Purpose::Direct, self_, peer, membership_.epoch, wire::encode(id), own_offers(membership_)});
      if (offers_in(direct.reception).speaks_tls) on_direct_(peer, id, direct.socket, direct.direct_key);
    } catch (const Error&) {  // NOLINT(*-empty-catch): the pair stays on the switchboards.
    }
    --direct_dials_;
  };
  ++direct_dials_;
  try {
    quiet_thread("troupe-gate", dial_once).detach();
  } catch (const IoError&) {
    --direct_dials_;
  }
}

void Gate::forget(NodeId node) {
  const std::lock_guard lock{mutex_};
  std::erase_if(sockets_, [&](const NodeSocket& socket) { return socket.node == node; });
}

void Gate::dial(NodeId peer, std::string endpoint) {
  quiet_thread("troupe-gate", [this, peer, endpoint = std::move(endpoint)] {
    dial_and_report(peer, endpoint);
  }).detach();
}

void Gate::dial_and_report(NodeId peer, const std::string& endpoint) {
  const Introduction introduction{Purpose::Link, self_, peer, membership_.epoch, "", own_offers(membership_)};
  const Time give_up = std::chrono::steady_clock::now() + longest_silence;
  Introduced link;
  Dialled dialled = Dialled::NoAnswer;
  int refusals = 0;
  while (!link.socket && std::chrono::steady_clock::now() < give_up) {
    try {
      Introduced answered = introduce(endpoint, membership_.token, introduction);
      dialled =
          old_peers_.admits_callee(answered.socket, answered.reception) ? Dialled::Linked : Dialled::Refused;
      if (dialled == Dialled::Refused) break;
      link = std::move(answered);
    } catch (const NotListening&) {
      // A standing head's port is closed while its process restarts. Any other is open while its node
      // lives.
      if (peer != head_node || !membership_.standing) dialled = Dialled::Dead;
      if (dialled == Dialled::NoAnswer) std::this_thread::sleep_for(redial_pause);
      break;
    } catch (const TurnedAway&) {
      // A challenge that was damaged on the way looks like one with a wrong token.
      if (++refusals < refusals_believed) continue;
      dialled = Dialled::Refused;
      break;
    } catch (const Error&) {
      std::this_thread::sleep_for(redial_pause);
    }
  }
  on_link_(peer, std::move(link.socket), terms_with(offers_in(link.reception), link.tls), dialled);
}

}  // namespace troupe::detail
