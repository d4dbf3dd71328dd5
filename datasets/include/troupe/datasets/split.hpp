#pragma once

#include <troupe/datasets/dataset.hpp>

#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace troupe::datasets {

namespace detail {
class Splitter;
}

struct SplitOptions {
  /// The number of consumers, which are numbered from 0. They must all read at the same time.
  std::size_t consumers = 1;
  /// Every consumer gets as many rows. The last few of an epoch are dropped, and counted in the stats.
  bool equal = false;
  /// The longest that a consumer waits for another that takes nothing. A dead one is noticed at once.
  std::chrono::milliseconds patience = std::chrono::minutes{10};
  /// The consumers' merged positions. That epoch goes on without those rows.
  std::optional<Position> resume;
};

/// A dataset that runs once an epoch, and is shared out among consumers that read at the same time. It can
/// be passed to tasks and actors.
///
/// SPLIT-1 (a partition): each row of an epoch goes to one consumer, or is counted as dropped.
class Split {
 public:
  Split() = default;
  Split(const Dataset& dataset, const SplitOptions& options);

  /// One consumer's share of an epoch. Its reader throws PeerLost if another consumer dies, fails or stalls.
  /// A consumer may stop early by destroying its reader; the rest of its share is then not read.
  BatchReader batches(const Context& context, std::size_t consumer, std::uint64_t epoch = 0,
                      const BatchOptions& options = {}) const;

  /// Of the latest epoch.
  [[nodiscard]] Stats stats() const;

  MSGPACK_DEFINE(splitter_, resume_)

 private:
  Actor<detail::Splitter> splitter_;
  std::optional<Position> resume_;
};

struct FeedOptions {
  /// The number of ranks that read the datasets. Ranks are numbered from 0.
  std::size_t ranks = 1;
  /// The names of the datasets that every rank reads in full. The others are split equally among the ranks.
  std::set<std::string> whole;
  /// The longest that a rank waits for another rank that has stopped reading. Then its reader throws
  /// PeerLost.
  std::chrono::milliseconds patience = SplitOptions{}.patience;
  /// Where to resume each split dataset, by name.
  std::map<std::string, Position> resume;
};

/// The datasets of a training run, by name. It can be passed to a gang function. A name that is not among
/// the datasets, in the options or in a call, throws InvalidArgument.
class Feeds {
 public:
  Feeds() = default;
  Feeds(const std::map<std::string, Dataset>& datasets, const FeedOptions& options);

  /// Returns one rank's share of an epoch of the named dataset, as `Split::batches` does. An epoch may be
  /// read more than once; the dataset then runs again, and all ranks that share it must read it again. Throws
  /// InvalidArgument for a rank that is out of range.
  BatchReader batches(const Context& context, const std::string& name, std::size_t rank,
                      std::uint64_t epoch = 0, const BatchOptions& options = {}) const;
  /// The statistics of the named dataset's latest epoch. For a dataset in `whole`, they are rank 0's.
  [[nodiscard]] Stats stats(const std::string& name) const;

  MSGPACK_DEFINE(splits_)

 private:
  [[nodiscard]] const std::vector<Split>& splits_of(const std::string& name) const;

  std::map<std::string, std::vector<Split>> splits_;  ///< One for all ranks, or one for each.
};

}  // namespace troupe::datasets
