#pragma once

// How every connection between nodes begins. Each side proves that it has the cluster's token by an HMAC
// over both sides' nonces, so the token itself is never sent. Each step has a deadline and a size bound.
//
// A link then starts TLS, if both sides speak it and either wants it. A side that speaks TLS wants it unless
// the other is on loopback or a Unix socket, and may want it there too.
//
// TLS-2 (no downgrade): only a side that has the token can keep a link in the clear.

#include <troupe/runtime/ids.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "network/capabilities.hpp"
#include "protocol/node_messages.hpp"
#include "system/connection_errors.hpp"
#include "system/posix.hpp"
#include "system/tls_stream.hpp"

namespace troupe::detail {

/// Identifies one run of a cluster. It stays the same when only the head's process restarts.
enum class Epoch : std::uint64_t {};

enum class Purpose : std::uint8_t {
  Greet,   ///< Ask the head about itself.
  Join,    ///< Ask the head for a node id.
  Link,    ///< Carry frames from here on.
  Direct,  ///< Pass the connection to a process, on each side. All else is as for Link.
};

inline bool carries_frames(Purpose purpose) { return purpose == Purpose::Link || purpose == Purpose::Direct; }

struct HandshakeRequest {
  Purpose purpose = Purpose::Greet;
  NodeId node{};              ///< These three are for Link: the caller, whom it means to reach, and when.
  NodeId callee = head_node;  ///< In a Greet or a Join, the first release is known by leaving this 0.
  Epoch epoch{};
  std::string machine;  ///< For Direct: the encoded DirectId.
  /// Where programs on `machine` can attach: to `node` in a Greet, or to the new node in a Join. For Link:
  /// the caller's capabilities, which the first release leaves empty and ignores.
  std::string socket;
};

struct HandshakeResponse {
  std::string refusal;  ///< Empty if the caller is let in.
  NodeId node{};
  Epoch epoch{};
  bool locality = true;
  int http_port = 0;
  /// For a Greet that names a machine: those of the nodes on it. Otherwise one entry: the callee's
  /// capabilities.
  std::vector<std::string> sockets;
};

inline Capabilities capabilities_in(const HandshakeResponse& response) {
  return response.sockets.empty() ? Capabilities{} : Capabilities::parse(response.sockets.front());
}

struct ClientHandshake {
  Fd socket;
  HandshakeResponse response;
  std::shared_ptr<TlsStream> tls;  ///< Established, for a link that is encrypted.
  std::string direct_key;  ///< For a direct connection that is encrypted. Its processes start TLS themselves.
};

struct ServerHandshake {
  HandshakeRequest caller;
  std::shared_ptr<TlsStream> tls;  ///< These two: as in ClientHandshake.
  std::string direct_key;
};

/// Connects, and runs the caller's side of the handshake. Throws Disconnected with the reason.
ClientHandshake dial_and_handshake(const std::string& endpoint, const std::string& token,
                                   const HandshakeRequest& request, std::uint32_t version = protocol_version);

/// Runs the callee's side. `decide` hears only from callers that have proved the token. Returns what the
/// caller said if it was let in, and throws Disconnected if not.
ServerHandshake accept_handshake(const Fd& socket, const std::string& token,
                                 const std::function<HandshakeResponse(const HandshakeRequest&)>& decide);

/// The same for two processes that share a user, their files, their processes and their network.
std::string machine_identity();

}  // namespace troupe::detail
