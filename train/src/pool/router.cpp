#include "pool/router.hpp"

#include "inference/page_allocator.hpp"

#include <boost/container_hash/hash.hpp>

#include <algorithm>
#include <utility>

namespace troupe::train {

PrefixHashes prefix_hashes(const GenerationRequest& request) {
  PrefixHashes hashes(request.prompt.size() / page_tokens);
  std::size_t hash = std::hash<std::string>{}(request.adapter);
  for (std::size_t page = 0; page < hashes.size(); ++page) {
    const auto tokens = std::span{request.prompt}.subspan(page * page_tokens, page_tokens);
    boost::hash_range(hash, tokens.begin(), tokens.end());
    hashes[page] = hash;
  }
  return hashes;
}

void RecentPrefixes::remember(const PrefixHashes& hashes) {
  if (newer_.size() + hashes.size() > pages_ / 2) older_ = std::exchange(newer_, {});
  newer_.insert(hashes.begin(), hashes.end());
}

std::size_t RecentPrefixes::count_known(const PrefixHashes& hashes) const {
  const auto is_known = [this](std::size_t hash) { return newer_.contains(hash) || older_.contains(hash); };
  return static_cast<std::size_t>(std::ranges::find_if_not(hashes, is_known) - hashes.begin());
}

std::optional<std::size_t> choose_replica(std::span<const ReplicaView> replicas, std::size_t pages,
                                          bool locality) {
  constexpr std::size_t worth_of_prefix = 4;  // In requests.
  const auto cost = [&](const ReplicaView& replica) {
    const std::size_t known = locality ? replica.known_pages : 0;
    const bool holds_prefix = known != 0 && 2 * known >= pages;
    return std::pair{replica.requests + (holds_prefix ? 0 : worth_of_prefix), pages - known};
  };
  std::optional<std::size_t> best;
  for (std::size_t index = 0; index < replicas.size(); ++index) {
    if (replicas[index].has_room && (!best || cost(replicas[index]) < cost(replicas[*best]))) best = index;
  }
  return best;
}

}  // namespace troupe::train
