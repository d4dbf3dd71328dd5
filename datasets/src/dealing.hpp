#pragma once

#include <troupe/datasets/position.hpp>

#include "execution/execution.hpp"

namespace troupe::datasets::detail {

/// What one consumer gets in one round.
using Share = std::vector<Segment>;

/// A segment, and the node that holds it if that is to count.
struct Offer {
  Segment segment;
  std::optional<NodeId> node;
};

struct Deal {
  std::vector<Share> shares;    ///< By consumer.
  std::vector<Offer> leftover;  ///< The last rows, fewer than there are consumers, if shares must be equal.
};

/// Shares one round of segments among consumers on these nodes. Each first gets what its own node holds.
/// Unless shares are equal, there is at most one offer for each consumer.
[[nodiscard]] Deal deal(std::vector<Offer> offers, const std::vector<NodeId>& consumers, bool equal);

/// The parts of a segment that a position has not consumed.
[[nodiscard]] std::vector<Segment> unconsumed(const Segment& segment, const Position& position);

}  // namespace troupe::datasets::detail
