#include "node/direct_connections.hpp"

#include <unistd.h>

#include "protocol/frame.hpp"
#include "protocol/retransmit_buffer.hpp"
#include "system/crypto.hpp"
#include "system/socket.hpp"

namespace troupe::detail {

void DirectConnections::expect(Address process, const AwaitDirect& message, const std::string& endpoint) {
  {
    const std::lock_guard lock{mutex_};
    ends_.try_emplace(message.id, End{process, message.peer});
  }
  if (message.id.owner == process && !endpoint.empty()) dial_(message.peer.node, endpoint, message.id);
}

void DirectConnections::hand_over(NodeId peer, DirectId id, const Fd& socket, std::string_view key) {
  try {
    const Fd memory = shared_memory("troupe-kept", sizeof(RetransmitBuffer));
    std::string endpoint;
    {
      const std::lock_guard lock{mutex_};
      const auto found = ends_.find(id);
      if (found == ends_.end()) return;
      End& end = found->second;
      if (end.peer.node != peer || end.kept.data() != nullptr) return;
      end.kept = Mapping{memory, sizeof(RetransmitBuffer), Access::ReadOnly};
      endpoint = direct_endpoint(folder_, end.process, end.peer);
    }
    DirectHandoff note{.id = id, .encrypted = !key.empty()};
    if (note.encrypted) note.key = hmac_sha256(key, wire::encode(id));
    const Fd process = connect_to(endpoint);
    send_descriptor(process, memory, wire::encode(note));
    send_descriptor(process, socket, wire::encode(note));
  } catch (const Error&) {  // NOLINT(*-empty-catch): the pair stays on the routers.
  }
}

void DirectConnections::close(DirectId id) {
  const std::lock_guard lock{mutex_};
  ends_.erase(id);
}

std::string DirectConnections::take_last_frames(Address process) {
  const std::lock_guard lock{mutex_};
  std::string frames;
  std::erase_if(ends_, [&](const auto& entry) {
    const End& end = entry.second;
    if (end.process != process) return false;
    if (const auto* kept = reinterpret_cast<const RetransmitBuffer*>(end.kept.data()))
      frames += kept->last_frames(process, end.peer);
    unlink(direct_endpoint(folder_, process, end.peer).c_str());
    return true;
  });
  return frames;
}

}  // namespace troupe::detail
