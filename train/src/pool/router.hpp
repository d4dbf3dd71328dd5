#pragma once

// Which replica gets a request.

#include <troupe/train/completion.hpp>

#include <span>
#include <unordered_set>

namespace troupe::train {

/// A hash of each whole number of pages at the start of a request's prompt.
using PrefixHashes = std::vector<std::size_t>;

[[nodiscard]] PrefixHashes prefix_hashes(const GenerationRequest& request);

/// The prefixes that a replica has lately been given. It is a guess at what its cache holds, and a wrong one
/// costs only time.
class RecentPrefixes {
 public:
  /// It remembers between half and all of that many pages.
  explicit RecentPrefixes(std::size_t pages = 0) : pages_{pages} {}

  void remember(const PrefixHashes& hashes);
  /// How many of the leading pages it knows.
  [[nodiscard]] std::size_t count_known(const PrefixHashes& hashes) const;

 private:
  std::size_t pages_;
  std::unordered_set<std::size_t> newer_;
  std::unordered_set<std::size_t> older_;
};

struct ReplicaView {
  bool has_room = false;  ///< And is ready.
  std::size_t requests = 0;
  std::size_t known_pages = 0;  ///< Of this request's prompt.
};

/// The least loaded replica with room. With `locality`, one that knows at least half of the prompt's `pages`
/// is worth a few more requests, so a popular prefix still spreads.
[[nodiscard]] std::optional<std::size_t> choose_replica(std::span<const ReplicaView> replicas,
                                                        std::size_t pages, bool locality);

}  // namespace troupe::train
