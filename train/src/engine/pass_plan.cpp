#include "engine/pass_plan.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace troupe::train {
namespace {

using Items = std::vector<std::size_t>;

std::size_t full_batch(const BatchPartition& partition) {
  return std::reduce(partition.shares.begin(), partition.shares.end());
}

/// Each rank takes the next items, as many as its share.
std::vector<Passes> assign_in_order(const BatchPartition& partition, const Items& items) {
  std::vector<Passes> ranks(partition.shares.size());
  auto next = items.begin();
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (std::size_t taken = 0; taken < partition.shares[rank] && next != items.end(); ++taken) {
      if (taken % partition.most_items(rank) == 0) ranks[rank].emplace_back();
      ranks[rank].back().push_back(*next++);
    }
  }
  return ranks;
}

/// From the longest down, each item goes to the rank that it leaves least loaded, and into the first pass
/// with room.
std::vector<Passes> assign_by_tokens(const BatchPartition& partition, Items items,
                                     std::span<const std::size_t> lengths) {
  std::ranges::sort(
      items, [&](std::size_t a, std::size_t b) { return std::tie(lengths[b], a) < std::tie(lengths[a], b); });
  const std::vector<std::size_t>& shares = partition.shares;
  const std::size_t room =
      partition.micro_batch == 0 ? SIZE_MAX : partition.micro_batch * partition.packed_tokens;
  std::vector<Passes> ranks(shares.size());
  std::vector<std::size_t> loads(shares.size());
  std::vector<Items> pass_loads(shares.size());
  for (const std::size_t item : items) {
    const std::size_t length = lengths[item];
    std::size_t rank = 0;
    for (std::size_t other = 1; other < shares.size(); ++other) {
      if ((loads[other] + length) * shares[rank] < (loads[rank] + length) * shares[other]) rank = other;
    }
    loads[rank] += length;
    Items& filled = pass_loads[rank];
    const auto pass = static_cast<std::size_t>(
        std::ranges::find_if(filled, [&](std::size_t load) { return load + length <= room; }) -
        filled.begin());
    filled.resize(std::max(filled.size(), pass + 1));
    ranks[rank].resize(filled.size());
    filled[pass] += length;
    ranks[rank][pass].push_back(item);
  }
  return ranks;
}

}  // namespace

std::size_t BatchPartition::most_items(std::size_t rank) const {
  if (packed_tokens != 0) return full_batch(*this);
  const std::size_t share = std::max<std::size_t>(shares.at(rank), 1);
  return micro_batch == 0 ? share : std::min(micro_batch, share);
}

std::size_t BatchPartition::most_tokens(std::size_t rank, std::size_t longest) const {
  if (packed_tokens == 0) return most_items(rank) * longest;
  const std::size_t share = std::max<std::size_t>(shares.at(rank), 1) * longest;
  return micro_batch == 0 ? share : std::min(micro_batch * packed_tokens, share);
}

Passes plan_passes(const BatchPartition& partition, std::span<const std::size_t> lengths, std::size_t rank) {
  Passes own;
  for (std::size_t first = 0; first < lengths.size(); first += full_batch(partition)) {
    Items items(std::min(full_batch(partition), lengths.size() - first));
    std::iota(items.begin(), items.end(), first);
    std::vector<Passes> ranks = partition.packed_tokens == 0 ? assign_in_order(partition, items)
                                                             : assign_by_tokens(partition, items, lengths);
    ranks.at(rank).resize(std::ranges::max(ranks, {}, &Passes::size).size());
    std::ranges::move(ranks[rank], std::back_inserter(own));
  }
  if (own.empty()) own.emplace_back();
  return own;
}

}  // namespace troupe::train
