#pragma once

#include <optional>

#include "hub/hub_client.hpp"
#include "system/crypto.hpp"

namespace troupe::train::hub {

/// Compares a file's content with its ETag. That is a SHA-256 for a large file, and for a small one the SHA-1
/// by which Git knows it. A mirror's ETag may be neither, and then any content matches.
class Checksum {
 public:
  explicit Checksum(const RemoteFile& file);

  void add(std::string_view bytes);
  /// Call it once.
  [[nodiscard]] bool matches();

 private:
  std::string expected_;
  std::optional<troupe::detail::Hasher> hasher_;  ///< Empty if there is nothing to compare.
};

}  // namespace troupe::train::hub
