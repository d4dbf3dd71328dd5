#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "head/node_ids.hpp"
#include "network/handshake.hpp"
#include "network/legacy_peers.hpp"
#include "node/link.hpp"
#include "protocol/direct_messages.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// What a node knows of its cluster before it has joined.
struct ClusterConfig {
  std::string token;
  Epoch epoch{};
  std::string head_endpoint;
  bool locality = true;
  /// Not embedded: it takes nodes from other machines, and programs travel in bundles.
  bool standalone = false;
  bool visitor = false;  ///< This node only carries a program's messages, and takes no work.
  int http_port = 0;
  Duration head_grace{};  ///< For node 1. Other nodes hear it from the head.
  std::string http_certificate_sha256;
  bool require_tls = false;
};

/// Dials and accepts a node's connections to other nodes, and passes each to the router once the
/// handshake has succeeded. Each handshake has a thread of its own, so the connector must last as long as the
/// process.
class PeerConnector {
 public:
  /// Gets each link, or an empty socket if a dial failed. Called on any thread.
  using OnLink = std::function<void(NodeId peer, Fd socket, LinkTerms terms, std::optional<Dialled> dialled)>;
  /// Gets each connection that is meant for a process, with its key if it is to be encrypted. Called on any
  /// thread.
  using OnDirect = std::function<void(NodeId peer, DirectId id, const Fd& socket, std::string_view key)>;

  /// A head with a `state_folder` lets nodes join, and keeps their ids there.
  PeerConnector(NodeId self, ClusterConfig cluster, std::string private_socket,
                const std::string& state_folder);

  /// Comes before the others.
  void set_receiver(OnLink on_link) { on_link_ = std::move(on_link); }
  void open(Fd listener);
  /// Takes a connection that has been accepted. Does not block.
  void admit(Fd socket);
  /// Does not block. It keeps trying for as long as a node may be silent, unless the peer rejects it.
  void dial(NodeId peer, std::string endpoint);
  /// Comes before `open` and `dial_direct`.
  void set_direct_receiver(OnDirect on_direct) { on_direct_ = std::move(on_direct); }
  /// Does not block. It tries once, and tells nobody of a failure.
  void dial_direct(NodeId peer, const std::string& endpoint, DirectId id);
  /// Stops offering a dead node's socket to programs, since its path may come to lead to another process.
  void forget(NodeId node);

 private:
  /// Where programs on `machine` attach to `node`.
  struct NodeSocket {
    NodeId node{};
    std::string machine;
    std::string path;
  };

  void accept_callers(const Fd& listener);
  void receive(Fd socket);
  void dial_and_report(NodeId peer, const std::string& endpoint);
  HandshakeResponse decide(const HandshakeRequest& caller);

  NodeId self_;
  ClusterConfig cluster_;
  LegacyPeerPolicy legacy_peers_{cluster_.require_tls, !cluster_.http_certificate_sha256.empty()};
  OnLink on_link_;
  OnDirect on_direct_;
  std::atomic<int> direct_dials_ = 0;
  std::atomic<int> handshakes_ = 0;
  std::optional<NodeIds> ids_;
  std::mutex mutex_;
  std::deque<NodeSocket> sockets_;  ///< The head's is first.
};

}  // namespace troupe::detail
