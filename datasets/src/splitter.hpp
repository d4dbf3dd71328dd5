#pragma once

#include "dealing.hpp"

#include <map>

namespace troupe::datasets::detail {

struct SplitSetup {
  Plan plan;
  ExecutionOptions options;
  std::size_t consumers = 1;
  bool equal = false;
  std::int64_t patience_ms = 0;
  std::optional<Position> resume;

  MSGPACK_DEFINE(plan, options, consumers, equal, patience_ms, resume)
};

/// The actor that runs a split dataset. Each consumer has a `read` under way, and they take turns where
/// they wait. Whichever runs out of shares first pulls the next round for all.
class Splitter {
 public:
  Splitter(Context& context, SplitSetup setup);
  Splitter(const Splitter&) = delete;
  Splitter& operator=(const Splitter&) = delete;
  ~Splitter();

  /// Returns the pass that the consumer takes part in. One that reads an epoch again begins a new pass.
  std::uint64_t join(std::size_t consumer, std::uint64_t epoch, NodeId node);
  /// Yields an empty share after the last. It then stays until `leave`, since its cancellation is the sign
  /// that the consumer has died.
  void read(Yield<Share>& yield, std::uint64_t pass, std::size_t consumer);
  void leave(std::uint64_t pass, std::size_t consumer, bool failed);
  std::vector<BlockRef> rebuild(std::uint64_t pass, const Segment& lost);
  Stats stats();

 private:
  class Epoch;

  Context& context_;
  SplitSetup setup_;
  std::map<std::uint64_t, std::shared_ptr<Epoch>> passes_;
  std::uint64_t last_pass_ = 0;
  std::shared_ptr<Epoch> latest_;
};

}  // namespace troupe::datasets::detail
