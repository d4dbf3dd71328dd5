#pragma once

// The features that each side of a handshake supports or wants. They travel inside the signed statements, so
// nothing in between can change them.

#include <string>
#include <string_view>

namespace troupe::detail {

struct Capabilities {
  bool resumes = false;     ///< It keeps a link across connections.
  bool speaks_tls = false;  ///< The first release does not.
  bool wants_tls = false;   ///< From a head to a node that joins, this is for all that node's links.
  std::string http_certificate_sha256;  ///< From a head whose HTTP port speaks TLS.

  /// Ignores words that it does not know. The first release uses the field for other text, which parses as no
  /// capabilities.
  static Capabilities parse(std::string_view text);
  /// Words with a space on each side.
  [[nodiscard]] std::string text() const;
};

inline bool agree_on_tls(const Capabilities& one, const Capabilities& other) {
  return one.speaks_tls && other.speaks_tls && (one.wants_tls || other.wants_tls);
}

}  // namespace troupe::detail
