#pragma once

// Standalone clusters: a head that listens on the network, and nodes that join it from other machines.

#include <troupe/actors/runtime.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace troupe {

/// How a node is reached, and who may reach it.
struct NetworkOptions {
  std::string bind = "127.0.0.1";  ///< An IPv4 address or a host name; 0.0.0.0 for every interface.
  int port = 0;                    ///< 0 for any free one.
  /// The host that other nodes connect to. By default `bind`, or with 0.0.0.0 the address of the interface
  /// that leads to the head (on the head, its first interface that is not loopback).
  std::string advertise;
  std::string token;  ///< The cluster's secret. It must not be empty, and never crosses the network.
  /// Links between machines are encrypted anyway. This also encrypts those on loopback, and refuses peers
  /// built with the first release, which has no TLS. On a head it holds for the whole cluster.
  bool require_tls = false;
};

struct HeadOptions {
  NetworkOptions network;
  NodeOptions node;
  /// Keeps detached actors (in actors.db), their logs (in actor-logs/), durable state (in durable/) and
  /// programs' bundles (in bundles/) across restarts.
  std::string state_folder;
  /// Reported to callers of `greet_head`. `start_head` does not listen on this port.
  int http_port = 0;
  /// Whether the cluster may place a task on the node that holds most of its argument bytes.
  bool locality = true;
  /// Receives the log lines of the returned Runtime, as `StartOptions::log` does, and has the same default.
  std::function<void(const LogRecord&)> log;
  /// How long work outlives a dead or frozen head. With 0 a dead head is not started again.
  Duration head_grace = default_head_grace;
  /// Reported to callers of `greet_head`, and not used otherwise.
  std::string http_certificate_sha256;
};

/// Starts a head and its node, which last as long as the Runtime. The head is a process of its own, and is
/// started again if it dies. The Runtime's `address()` is HOST:PORT. Throws IoError if the port is in use.
[[nodiscard]] Runtime start_head(const Registry& code, const HeadOptions& options);

/// Optional: call this before `serve_if_worker` to run a service in the head's process, each time that it
/// starts. There it never returns, and elsewhere it returns at once. `service` may call `serve_if_worker`,
/// which returns, and then join the cluster at `address`. If it throws, the head's process is started again.
void serve_if_head(const std::function<void(const std::string& address)>& service);

/// What `greet_head` learns about a head's HTTP endpoint. The values come from its `HeadOptions`.
struct HeadInfo {
  int http_port = 0;
  /// If that port speaks TLS: the SHA-256 of its certificate, in hexadecimal. The token vouches for it.
  std::string http_certificate_sha256;
};

/// Authenticates to the head at HOST:PORT with the token. Within 5 s it returns or throws Disconnected. The
/// message says whether the head is unreachable, the token is wrong or the protocol versions differ.
HeadInfo greet_head(const std::string& address, const std::string& token);

/// How a `Member` joins a standalone cluster, and what its node offers. Set `head` and `network.token`.
struct MemberOptions {
  std::string head;  ///< HOST:PORT.
  NetworkOptions network;
  NodeOptions node;
  std::string state_folder;  ///< Caches programs' bundles, in bundles/.
  /// Receives the node's notices about its connection to the cluster. By default they go to standard error.
  std::function<void(const LogRecord&)> log;
};

/// A node of a standalone cluster, for as long as this object lives. It waits out a dead or frozen head for
/// that head's grace. If it does lose the cluster, it ends its workers, and joins again as a new node once a
/// head can be reached. Callable from any thread.
class Member {
 public:
  /// Returns once the node has joined. Throws as `greet_head` does.
  Member(const Registry& code, const MemberOptions& options);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member();

  /// The id that it last joined under.
  [[nodiscard]] NodeId node() const;
  /// Whether it has been drained and has left for good.
  [[nodiscard]] bool has_left() const;

 private:
  class Supervisor;
  std::unique_ptr<Supervisor> supervisor_;
};

/// Makes a file from `back_up_state` the durable state in `state_folder`, which no cluster may be using.
/// Throws AlreadyExists if that folder has state already, and InvalidData if the file is damaged or holds
/// none.
void restore_state(const std::string& backup, const std::string& state_folder);

/// Places nothing more on a node, and moves its durable and restartable actors away. It leaves once its tasks
/// and other actors have ended. Throws NotFound for a node that is not alive, and InvalidArgument for the
/// head's.
void drain_node(const Context& context, NodeId node);

}  // namespace troupe
