#include "splitter.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets::detail {

/// One pass over an epoch.
class Splitter::Epoch {
 public:
  struct Consumer {
    std::optional<NodeId> node;  ///< Once it has come.
    std::deque<Share> waiting;
    bool served = false;  ///< Has been sent all its shares.
    bool left = false;
  };

  Epoch(Context& context, const SplitSetup& setup, std::uint64_t number)
      : consumers(setup.consumers), context_{context}, setup_{setup}, number_{number} {}

  /// Waits for the consumer's next share. Nothing once it has left, or everyone has been served.
  std::optional<Share> next_share(Consumer& me) {
    std::uint64_t seen = changes_;
    for (auto since = Clock::now(); !me.left;) {
      if (failure_) failure_->raise();
      if (!me.waiting.empty()) {
        Share share = std::move(me.waiting.front());
        me.waiting.pop_front();
        ++changes_;
        return share;
      }
      me.served = dealt_all_;
      const std::optional<std::size_t> awaited = busy_ ? std::nullopt : awaited_consumer();
      if (!busy_ && !awaited) {
        if (dealt_all_) break;
        exclusively([&] { deal_round(); });
        continue;
      }
      if (busy_ || std::exchange(seen, changes_) != changes_) since = Clock::now();
      const auto waited = Clock::now() - since;
      if (waited > std::chrono::milliseconds{setup_.patience_ms}) {
        fail(*awaited, fmt::format("has taken nothing for {} ms; all consumers must read at the same time",
                                   setup_.patience_ms));
      }
      context_.sleep(waited > std::chrono::seconds{1} ? std::chrono::milliseconds{20}
                                                      : std::chrono::milliseconds{1});
    }
    return std::nullopt;
  }

  void fail(std::size_t consumer, std::string_view how) {
    if (!failure_)
      failure_ = Error{ErrorCode::PeerLost, fmt::format("consumer {} of the split {}", consumer, how)};
  }

  std::vector<BlockRef> rebuild(const Segment& lost) {
    while (busy_) context_.sleep(std::chrono::milliseconds{1});
    std::vector<BlockRef> refs;
    exclusively([&] { refs = execution_->rebuild(lost); });
    if (failure_) failure_->raise();
    return refs;
  }

  /// Frees the blocks and actors of an epoch that nobody reads any more.
  void close() {
    while (busy_) context_.sleep(std::chrono::milliseconds{1});
    execution_.reset();
    offers_.clear();
  }

  [[nodiscard]] bool awaits(std::size_t consumer, std::uint64_t epoch) const {
    return epoch == number_ && !consumers[consumer].node;
  }
  [[nodiscard]] Stats stats() const {
    Stats stats = shared_stats_->read();
    stats.dropped_rows = dropped_rows_;
    return stats;
  }

  std::vector<Consumer> consumers;

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool prefers_local() const {
    return setup_.options.split_locality.value_or(context_.locality());
  }

  /// A consumer that has yet to come, or to take what is waiting for it, before there can be more.
  [[nodiscard]] std::optional<std::size_t> awaited_consumer() const {
    for (std::size_t i = 0; i < consumers.size(); ++i) {
      const Consumer& other = consumers[i];
      std::uint64_t bytes = 0;
      for (const Share& share : other.waiting) {
        for (const Segment& segment : share) bytes += segment.ref.bytes;
      }
      const bool is_behind =
          other.waiting.size() > 1 && bytes > setup_.options.memory_budget / 4 / consumers.size();
      if (!other.left && (!other.node || (dealt_all_ ? !other.served : is_behind))) return i;
    }
    return std::nullopt;
  }

  /// Runs an action that waits on the execution. What it throws ends the epoch for every consumer.
  void exclusively(const std::function<void()>& action) {
    busy_ = true;
    try {
      action();
    } catch (const Error& error) {
      if (!failure_ && !context_.cancelled()) failure_ = error;
      if (!failure_) failure_ = Error{ErrorCode::PeerLost, "a consumer of the split died"};
    }
    busy_ = false;
    ++changes_;
  }

  void deal_round() {
    if (!execution_) {
      execution_.emplace(context_, setup_.plan, setup_.options, shared_stats_, number_).share_budget();
    }
    const Position consumed =
        setup_.resume && setup_.resume->epoch() == number_ ? *setup_.resume : Position{};
    const std::size_t wanted = consumers.size() + (setup_.equal ? offers_.size() : 0);
    while (!pulled_all_ && offers_.size() < wanted) {
      const std::optional<Segment> segment = execution_->next();
      pulled_all_ = !segment;
      if (!segment) break;
      for (const Segment& part : unconsumed(*segment, consumed)) {
        offers_.push_back({part, prefers_local() ? part.ref.home : std::nullopt});
      }
    }
    const auto round_end = offers_.begin() + static_cast<std::ptrdiff_t>(std::min(wanted, offers_.size()));
    std::vector<NodeId> nodes(consumers.size());
    std::ranges::transform(consumers, nodes.begin(),
                           [](const Consumer& one) { return one.node.value_or(NodeId{}); });
    Deal dealt = deal({offers_.begin(), round_end}, nodes, setup_.equal);
    offers_.erase(offers_.begin(), round_end);
    dealt_all_ = pulled_all_ && offers_.empty();
    offers_.insert(offers_.begin(), dealt.leftover.begin(), dealt.leftover.end());
    for (std::size_t i = 0; i < consumers.size(); ++i) {
      if (consumers[i].left || dealt.shares[i].empty()) continue;
      for (Segment& segment : dealt.shares[i]) execution_->deliver(segment, nodes[i]);
      // Every consumer has as many shares, but their rows may lie in more blocks or fewer.
      for (Segment& segment : dealt.shares[i])
        segment.joins_next = setup_.equal && &segment != &dealt.shares[i].back();
      consumers[i].waiting.push_back(std::move(dealt.shares[i]));
    }
    execution_->post_stats();
    if (!dealt_all_) return;
    for (const Offer& offer : std::exchange(offers_, {})) dropped_rows_ += offer.segment.ref.rows();
    if (dropped_rows_ > 0 && number_ == consumed.epoch()) {
      context_.warn(fmt::format("an equal split among {} consumers drops the last {} row(s) of the epoch",
                                consumers.size(), dropped_rows_));
    }
  }

  Context& context_;
  const SplitSetup& setup_;
  std::uint64_t number_;
  std::shared_ptr<SharedStats> shared_stats_ = std::make_shared<SharedStats>();
  std::optional<Execution> execution_;
  std::vector<Offer> offers_;
  std::optional<Error> failure_;
  std::uint64_t changes_ = 0;
  std::uint64_t dropped_rows_ = 0;
  bool busy_ = false;
  bool pulled_all_ = false;
  bool dealt_all_ = false;
};

Splitter::Splitter(Context& context, SplitSetup setup) : context_{context}, setup_{std::move(setup)} {}

Splitter::~Splitter() = default;

std::uint64_t Splitter::join(std::size_t consumer, std::uint64_t epoch, NodeId node) {
  if (consumer >= setup_.consumers) {
    throw InvalidArgument{
        fmt::format("there is no consumer {} in a split among {}", consumer, setup_.consumers)};
  }
  auto pass =
      std::ranges::find_if(passes_, [&](const auto& entry) { return entry.second->awaits(consumer, epoch); });
  if (pass == passes_.end()) {
    latest_ = std::make_shared<Epoch>(context_, setup_, epoch);
    pass = passes_.emplace(++last_pass_, latest_).first;
  }
  pass->second->consumers[consumer].node = node;
  return pass->first;
}

void Splitter::read(Yield<Share>& yield, std::uint64_t pass, std::size_t consumer) {
  const std::shared_ptr<Epoch> state = passes_.at(pass);
  Epoch::Consumer& me = state->consumers.at(consumer);
  try {
    while (const std::optional<Share> share = state->next_share(me)) yield(*share);
    yield({});
    while (!me.left) context_.sleep(std::chrono::milliseconds{2});
  } catch (const Error&) {
    if (!me.left) state->fail(consumer, "died");
    leave(pass, consumer, false);
    throw;
  }
}

void Splitter::leave(std::uint64_t pass, std::size_t consumer, bool failed) {
  const auto found = passes_.find(pass);
  if (found == passes_.end()) return;
  const std::shared_ptr<Epoch> state = found->second;
  state->consumers.at(consumer).left = true;
  state->consumers[consumer].waiting.clear();
  if (failed) state->fail(consumer, "failed");
  if (!std::ranges::all_of(state->consumers, &Epoch::Consumer::left)) return;
  passes_.erase(found);
  state->close();
}

std::vector<BlockRef> Splitter::rebuild(std::uint64_t pass, const Segment& lost) {
  const std::shared_ptr<Epoch> state = passes_.at(pass);
  return state->rebuild(lost);
}

Stats Splitter::stats() { return latest_ ? latest_->stats() : Stats{}; }

}  // namespace troupe::datasets::detail
