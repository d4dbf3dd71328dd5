#include <troupe/datasets/split.hpp>

#include "rebatcher.hpp"
#include "splitter.hpp"

#include <fmt/format.h>

#include <exception>

namespace troupe::datasets {
namespace {

using detail::Splitter;

constexpr std::size_t most_consumers = 100'000;

class SplitSupply final : public detail::SegmentSource {
 public:
  SplitSupply(Actor<Splitter> splitter, std::uint64_t pass, std::size_t consumer, int prefetch)
      : splitter_{std::move(splitter)},
        pass_{pass},
        consumer_{consumer},
        shares_{splitter_.call<&Splitter::read>({.stream_window = prefetch + 1}, pass, consumer)} {}
  SplitSupply(const SplitSupply&) = delete;
  SplitSupply& operator=(const SplitSupply&) = delete;

  ~SplitSupply() override {
    const bool failed = std::uncaught_exceptions() > exceptions_;
    try {
      const Future<void> left = splitter_.call<&Splitter::leave>(pass_, consumer_, failed);
      // Dropping the stream sooner would cancel the round that it may be pulling for everyone.
      while (!failed && shares_.next_future()) {
      }
      if (!failed) left.get();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The split has ended already.
    }
  }

  std::optional<detail::Segment> next() override {
    if (taken_ == share_.size()) {
      share_ = shares_.next().value_or(detail::Share{});
      taken_ = 0;
    }
    return share_.empty() ? std::nullopt : std::optional{std::move(share_[taken_++])};
  }

  std::vector<detail::BlockRef> rebuild(const detail::Segment& lost) override {
    return splitter_.call<&Splitter::rebuild>(pass_, lost).get();
  }

 private:
  Actor<Splitter> splitter_;
  std::uint64_t pass_;
  std::size_t consumer_;
  Stream<detail::Share> shares_;
  detail::Share share_;
  std::size_t taken_ = 0;
  int exceptions_ = std::uncaught_exceptions();
};

template <class Value>
void require_named(const std::map<std::string, Value>& datasets, const std::string& name) {
  if (datasets.contains(name)) return;
  std::vector<std::string> names;
  names.reserve(datasets.size());
  for (const auto& [known, dataset] : datasets) names.push_back(known);
  throw InvalidArgument{
      fmt::format("there is no dataset \"{}\"; the datasets are: {}", name, fmt::join(names, ", "))};
}

void check_consumers(std::size_t count) {
  if (count == 0 || count > most_consumers) {
    throw InvalidArgument{
        fmt::format("there are {} consumers; there must be from 1 to {}", count, most_consumers)};
  }
}

}  // namespace

Split::Split(const Dataset& dataset, const SplitOptions& options) : resume_{options.resume} {
  check_consumers(options.consumers);
  if (options.patience.count() <= 0) throw InvalidArgument{"a split's patience must be more than 0"};
  // It lives beside its maker, which it cannot outlive, so that no other node's loss ends it.
  splitter_ = dataset.context_.spawn<Splitter>(
      {.node = dataset.context_.node(), .concurrency = static_cast<int>(4 * options.consumers + 16)},
      detail::SplitSetup{*dataset.plan_, dataset.options_, options.consumers, options.equal,
                         options.patience.count(), options.resume});
}

BatchReader Split::batches(const Context& context, std::size_t consumer, std::uint64_t epoch,
                           const BatchOptions& options) const {
  detail::check_batch_options(options);
  const std::uint64_t pass = splitter_.call<&Splitter::join>(consumer, epoch, context.node()).get();
  return BatchReader{std::make_unique<detail::Rebatcher>(
      context, options, resume_ && resume_->epoch() == epoch ? *resume_ : Position{epoch},
      std::make_unique<SplitSupply>(splitter_, pass, consumer, options.prefetch))};
}

Stats Split::stats() const { return splitter_.call<&Splitter::stats>().get(); }

Feeds::Feeds(const std::map<std::string, Dataset>& datasets, const FeedOptions& options) {
  check_consumers(options.ranks);
  for (const std::string& name : options.whole) require_named(datasets, name);
  for (const auto& [name, position] : options.resume) {
    require_named(datasets, name);
    if (options.whole.contains(name))
      throw InvalidArgument{name + " goes whole to each rank, so it cannot be resumed"};
  }
  for (const auto& [name, dataset] : datasets) {
    const bool whole = options.whole.contains(name);
    SplitOptions split{.consumers = whole ? 1 : options.ranks, .equal = true, .patience = options.patience};
    if (options.resume.contains(name)) split.resume = options.resume.at(name);
    for (std::size_t copy = 0; copy < (whole ? options.ranks : 1); ++copy)
      splits_[name].emplace_back(dataset, split);
  }
}

const std::vector<Split>& Feeds::splits_of(const std::string& name) const {
  require_named(splits_, name);
  return splits_.at(name);
}

BatchReader Feeds::batches(const Context& context, const std::string& name, std::size_t rank,
                           std::uint64_t epoch, const BatchOptions& options) const {
  const std::vector<Split>& splits = splits_of(name);
  if (splits.size() == 1) return splits[0].batches(context, rank, epoch, options);
  if (rank >= splits.size())
    throw InvalidArgument{fmt::format("there is no rank {} among {}", rank, splits.size())};
  return splits[rank].batches(context, 0, epoch, options);
}

Stats Feeds::stats(const std::string& name) const { return splits_of(name)[0].stats(); }

}  // namespace troupe::datasets
