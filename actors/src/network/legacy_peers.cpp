#include "network/legacy_peers.hpp"

#include <cstdio>

#include "system/socket.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t max_reports = 1024;

}  // namespace

std::string cannot_encrypt(const std::string& peer) {
  return peer + " was built with Troupe's first release (bcdc3fa), which has no TLS";
}

std::string LegacyPeerPolicy::refusal_for_caller(const Fd& socket, const HandshakeRequest& caller) {
  const bool is_link = carries_frames(caller.purpose);
  if (is_link ? Capabilities::parse(caller.socket).speaks_tls : caller.callee == head_node) return {};
  // It asks for the HTTP port, and would send the token there in the clear.
  if (serves_https_ && caller.purpose == Purpose::Greet && caller.machine.empty())
    return "its HTTP port takes only https, and " + cannot_encrypt("this command");
  return refusal_for_legacy_peer(socket, is_link);
}

bool LegacyPeerPolicy::admits_callee(const Fd& socket, const HandshakeResponse& response) {
  return capabilities_in(response).speaks_tls || refusal_for_legacy_peer(socket, true).empty();
}

std::string LegacyPeerPolicy::refusal_for_legacy_peer(const Fd& socket, bool is_link) {
  const std::string fault =
      cannot_encrypt((is_link ? "the node at " : "the program at ") + peer_host(socket));
  if (!require_tls_) {
    if (is_link && !is_local(socket)) report_once("a link is not encrypted: " + fault);
    return {};
  }
  std::string refusal = "--require-tls is set, and " + fault + "; build it with a newer release";
  report_once("refused a peer: " + refusal);
  return refusal;
}

void LegacyPeerPolicy::report_once(const std::string& message) {
  const std::lock_guard lock{mutex_};
  if (reported_.size() == max_reports) reported_.clear();
  if (reported_.insert(message).second) std::fprintf(stderr, "troupe: %s\n", message.c_str());
}

}  // namespace troupe::detail
