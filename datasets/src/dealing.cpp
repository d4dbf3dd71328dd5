#include "dealing.hpp"

#include <algorithm>

namespace troupe::datasets::detail {
namespace {

Segment take_front(Segment& segment, std::int64_t rows) {
  Segment front = segment.slice(0, rows);
  segment = segment.slice(rows, segment.ref.rows() - rows);
  return front;
}

}  // namespace

Deal deal(std::vector<Offer> offers, const std::vector<NodeId>& consumers, bool equal) {
  Deal dealt{.shares = std::vector<Share>(consumers.size())};
  std::int64_t rows = 0;
  for (const Offer& offer : offers) rows += offer.segment.ref.rows();
  std::int64_t extra = equal ? rows % std::ssize(consumers) : 0;
  for (auto offer = offers.rbegin(); extra > 0; ++offer) {
    const std::int64_t kept = std::max<std::int64_t>(offer->segment.ref.rows() - extra, 0);
    Offer tail = *offer;
    offer->segment = take_front(tail.segment, kept);
    extra -= tail.segment.ref.rows();
    dealt.leftover.insert(dealt.leftover.begin(), std::move(tail));
  }
  std::vector<std::int64_t> room(consumers.size(), equal ? rows / std::ssize(consumers) : rows);
  for (const bool only_local : {true, false}) {
    for (std::size_t consumer = 0; consumer < consumers.size(); ++consumer) {
      for (Offer& offer : offers) {
        const std::int64_t taken = std::min(room[consumer], offer.segment.ref.rows());
        if (taken == 0 || (only_local && offer.node != consumers[consumer])) continue;
        dealt.shares[consumer].push_back(take_front(offer.segment, taken));
        room[consumer] = equal ? room[consumer] - taken : 0;
      }
    }
  }
  // In the dataset's order, no block is narrower than the one before.
  for (Share& share : dealt.shares) std::ranges::sort(share, {}, &Segment::first_row);
  return dealt;
}

std::vector<Segment> unconsumed(const Segment& segment, const Position& position) {
  std::vector<Segment> parts;
  std::uint64_t row = segment.first_row;
  const auto keep_until = [&](std::uint64_t end) {
    if (end > row)
      parts.push_back(segment.slice(static_cast<std::int64_t>(row - segment.first_row),
                                    static_cast<std::int64_t>(end - row)));
  };
  auto range = position.ranges().upper_bound(row);
  if (range != position.ranges().begin()) --range;
  for (; range != position.ranges().end() && range->first < segment.end_row(); ++range) {
    keep_until(range->first);
    row = std::max(row, range->second);
  }
  keep_until(segment.end_row());
  return parts;
}

}  // namespace troupe::datasets::detail
