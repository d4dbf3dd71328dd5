#pragma once

// How every connection between nodes begins. Each side proves that it has the cluster's token by an HMAC
// over both sides' nonces, so the token itself is never sent. Each step has a deadline and a size bound.

#include <troupe/runtime/ids.hpp>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "protocol/control_messages.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// One life of a head.
enum class Epoch : std::uint64_t {};

enum class Purpose : std::uint8_t {
  Greet,  ///< Ask the head about itself.
  Join,   ///< Ask the head for a node id.
  Link,   ///< Carry frames from here on.
};

struct Introduction {
  Purpose purpose = Purpose::Greet;
  NodeId node{};  ///< These three are for Link: the caller, whom it means to reach, and when.
  NodeId callee{};
  Epoch epoch{};
  std::string machine;
  /// Where programs on `machine` can attach: to `node` in a Greet, or to the new node in a Join. For Link:
  /// what the caller offers, which the first release leaves empty and ignores.
  std::string socket;
};

struct Reception {
  std::string refusal;  ///< Empty if the caller is let in.
  NodeId node{};
  Epoch epoch{};
  bool locality = true;
  int http_port = 0;
  std::vector<std::string> sockets;  ///< Of nodes on the caller's machine. For Link: what the callee offers.
};

struct Introduced {
  Fd socket;
  Reception reception;
};

/// Trying again would not help: nobody listens there, or whoever does has refused the caller.
struct TurnedAway : Disconnected {
  using Disconnected::Disconnected;
};

struct NotListening : TurnedAway {
  using TurnedAway::TurnedAway;
};

/// Connects and introduces the caller. Throws Disconnected with the reason.
Introduced introduce(const std::string& endpoint, const std::string& token, const Introduction& introduction,
                     std::uint32_t version = protocol_version);

/// The other side. `decide` hears only from callers that have proved the token. Returns what the caller
/// said if it was let in, and throws Disconnected if not.
Introduction receive_introduction(const Fd& socket, const std::string& token,
                                  const std::function<Reception(const Introduction&)>& decide);

/// The same for two processes that share a user, their files, their processes and their network.
std::string machine_identity();

}  // namespace troupe::detail
