#pragma once

#include <mutex>
#include <set>
#include <string>

#include "network/handshake.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// Decides about peers that cannot encrypt, and tells standard error of each such host once. Callable from
/// any thread.
class LegacyPeerPolicy {
 public:
  LegacyPeerPolicy(bool require_tls, bool serves_https)
      : require_tls_{require_tls}, serves_https_{serves_https} {}

  /// Why the caller on `socket` may not come in. Empty if it may.
  std::string refusal_for_caller(const Fd& socket, const HandshakeRequest& caller);
  /// Whether a link that this node has dialled may be used.
  bool admits_callee(const Fd& socket, const HandshakeResponse& response);

 private:
  std::string refusal_for_legacy_peer(const Fd& socket, bool is_link);
  void report_once(const std::string& message);

  bool require_tls_;
  bool serves_https_;
  std::mutex mutex_;
  std::set<std::string> reported_;
};

/// For the message of a refusal. `peer` is such as "the head at 10.0.0.5:7420".
std::string cannot_encrypt(const std::string& peer);

}  // namespace troupe::detail
