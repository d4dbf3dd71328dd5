#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "node/direct_connections.hpp"
#include "node/link.hpp"
#include "protocol/environment.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// Runs a node's system actors on CAF: each as a typed actor with a mailbox, and the router as a
/// broker that owns every socket. This is the only part of Troupe that sees CAF.
class ActorHost {
 public:
  struct Options {
    NodeId node{};
    std::string head_endpoint;
    Fd private_listener;
    /// These three are called on one of CAF's threads, and must not block. `adopt` answers a dial.
    std::function<void(NodeId peer, const std::string& endpoint)> dial;
    std::function<void(const std::string& why)> on_left;
    std::function<void(NodeId)> on_node_gone;
    DirectConnections* direct = nullptr;
  };
  using Factory = std::function<std::unique_ptr<Receiver>(Transport&, Clock&)>;
  enum class Blocks : bool { Never, OnDisk };

  explicit ActorHost(Options options);
  ActorHost(const ActorHost&) = delete;
  ActorHost& operator=(const ActorHost&) = delete;
  ~ActorHost();

  /// Adds an actor. One that blocks gets a thread of its own.
  void spawn(Slot slot, Factory make, Blocks blocks = Blocks::Never);
  /// Adds an actor that runs outside CAF, as a ThreadedActor.
  void spawn_with_rings(Slot slot, const std::string& socket_folder, const Factory& make);
  /// A transport for one thread that is no actor. It lives as long as this host.
  Transport& outside_transport();
  /// Starts the actors and accepts connections. No `spawn` may follow.
  void start();
  /// Takes a link to another node, or an empty socket if dialling it failed. Callable from any thread.
  void adopt(NodeId peer, Fd socket, LinkTerms terms, std::optional<Dialled> dialled);
  /// From now on nothing that an actor sends arrives, as if the node had died. Callable from any thread.
  void silence();
  /// Tells programs and other nodes why this node ends. `on_left` follows. Callable from any thread.
  void leave(const std::string& why);

 private:
  struct System;
  std::unique_ptr<System> system_;
};

}  // namespace troupe::detail
