#include "standalone/bootstrap.hpp"

#include <poll.h>

#include <filesystem>

#include "network/legacy_peers.hpp"
#include "system/connection_errors.hpp"
#include "system/socket.hpp"

namespace troupe::detail {
namespace {

constexpr std::chrono::milliseconds head_restart_time{1500};
constexpr int head_retry_ms = 100;
constexpr std::string_view every_interface = "0.0.0.0";

std::string host_of(const std::string& endpoint) { return endpoint.substr(0, endpoint.rfind(':')); }

/// The node of a daemon that was just killed holds its port for a moment longer.
Fd listen_once_free(const std::string& endpoint) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{2};
  while (true) {
    try {
      return listen_at(endpoint);
    } catch (const IoError&) {
      if (std::chrono::steady_clock::now() > deadline) throw;
      poll(nullptr, 0, 20);
    }
  }
}

}  // namespace

NodeBootstrap listen_for_nodes(const NetworkOptions& network, const std::string& outward) {
  if (network.token.empty()) throw InvalidArgument{"`token` is empty; a standalone cluster needs one"};
  NodeBootstrap bootstrap{.listener = listen_once_free(network.bind + ":" + std::to_string(network.port))};
  const std::string bound = endpoint_of(bootstrap.listener);
  const std::string host = host_of(bound) == every_interface ? outward : host_of(bound);
  bootstrap.endpoint =
      (network.advertise.empty() ? host : network.advertise) + bound.substr(bound.rfind(':'));
  bootstrap.cluster.token = network.token;
  bootstrap.cluster.standalone = true;
  bootstrap.cluster.require_tls = network.require_tls;
  return bootstrap;
}

ClientHandshake call_head(const std::string& address, const std::string& token,
                          const HandshakeRequest& request) {
  const Time give_up = std::chrono::steady_clock::now() + head_restart_time;
  while (true) {
    try {
      return dial_and_handshake(address, token, request);
    } catch (const NotListening&) {
      if (std::chrono::steady_clock::now() > give_up) throw;
    } catch (const ConnectionRejected&) {
      throw;
    } catch (const Disconnected&) {
      if (std::chrono::steady_clock::now() > give_up) throw;
    }
    poll(nullptr, 0, head_retry_ms);
  }
}

NodeId join_as_node(EmbeddedCluster& nodes, const MemberOptions& options, bool visitor) {
  const ClientHandshake head = call_head(options.head, options.network.token,
                                         {.purpose = Purpose::Join, .machine = machine_identity()});
  const std::string outward = host_of(endpoint_of(head.socket));
  NetworkOptions network = options.network;
  if (visitor) network.bind = outward;
  const Capabilities capabilities = capabilities_in(head.response);
  if (network.require_tls && !capabilities.speaks_tls)
    throw ConnectionRejected{"--require-tls is set, and " + cannot_encrypt("the head at " + options.head)};
  if (capabilities.wants_tls) network.require_tls = true;
  NodeBootstrap bootstrap = listen_for_nodes(network, outward);
  if (bootstrap.endpoint.starts_with("127.") && !outward.starts_with("127.") && network.advertise.empty()) {
    throw InvalidArgument{"the head at " + options.head +
                          " is across the network, but this node would listen on loopback " +
                          "alone, where other nodes cannot reach it; bind it to " + outward + " or 0.0.0.0"};
  }
  bootstrap.id = head.response.node;
  bootstrap.cluster.epoch = head.response.epoch;
  bootstrap.cluster.head_endpoint = options.head;
  bootstrap.cluster.locality = head.response.locality;
  bootstrap.cluster.visitor = visitor;
  bootstrap.state_folder = options.state_folder;
  nodes.start_node(options.node, std::move(bootstrap),
                   visitor || options.node.gpus ? std::nullopt : std::optional{GpuAssignment{}});
  if (!visitor) {  // Its socket has a path only now.
    call_head(options.head, options.network.token,
              {.node = head.response.node, .machine = machine_identity(), .socket = nodes.endpoint()});
  }
  return head.response.node;
}

void make_state_folder(const std::string& folder) {
  if (folder.empty()) throw InvalidArgument{"`state_folder` is empty; a standalone node needs one"};
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) {
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all, error);
  }
  if (error) throw IoError{"cannot make " + folder + ": " + error.message()};
}

}  // namespace troupe::detail
