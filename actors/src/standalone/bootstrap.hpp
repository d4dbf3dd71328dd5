#pragma once

// The steps that a head, a member and a joining program share when they start a node of a standalone cluster.

#include <troupe/actors/cluster.hpp>

#include <string>

#include "embedded/embedded_cluster.hpp"
#include "network/handshake.hpp"

namespace troupe::detail {

/// Opens the port for other nodes. `outward` is this machine's address as they see it.
NodeBootstrap listen_for_nodes(const NetworkOptions& network, const std::string& outward);

/// Like `dial_and_handshake`, but it tries again for as long as a head's process takes to restart.
ClientHandshake call_head(const std::string& address, const std::string& token,
                          const HandshakeRequest& request);

/// Gets an id from the head and starts the node.
NodeId join_as_node(EmbeddedCluster& nodes, const MemberOptions& options, bool visitor);

/// A new folder is for its owner alone. Throws InvalidArgument if the name is empty.
void make_state_folder(const std::string& folder);

}  // namespace troupe::detail
