#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/compute/device.hpp>
#include <troupe/datasets/batch_reader.hpp>
#include <troupe/datasets/options.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/train/checkpoint.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

namespace troupe::train {

namespace detail {
struct RankState;
}

/// Named numbers, such as {{"step", 3}, {"loss", 2.5}}.
using Metrics = std::map<std::string, double>;

/// What a gang function gets on each rank. It is valid until the function returns; its context, device and
/// collective are for as long as the gang lives. Where a method says "together", every rank calls it at
/// the same point, and it waits for all.
class Member {
 public:
  Member(Context& context, compute::Device& device, compute::Collective& collective, Yield<Metrics>& reports,
         std::shared_ptr<detail::RankState> state = nullptr);

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] compute::Device& device() const { return device_; }
  [[nodiscard]] compute::Collective& collective() const { return collective_; }
  [[nodiscard]] compute::Rank rank() const { return collective_.rank(); }
  [[nodiscard]] compute::WorldSize world() const { return collective_.world(); }

  /// On rank 0, sends metrics to the caller of `Gang::run`, and waits if it is far behind. On other ranks
  /// it does nothing, so that all can run the same code.
  void report(const Metrics& metrics) const {
    if (rank().value == 0) reports_(metrics);
  }

  /// Together: every rank's bytes, in rank order, on any device.
  [[nodiscard]] std::vector<std::string> gather(std::string_view bytes) const;

  /// Together: divides the ranks into groups, as MPI_Comm_split does. Those that give the same `group` form
  /// one, in the order of their `position`. Returns this rank's, which lasts as long as the gang.
  [[nodiscard]] compute::Collective& split(std::size_t group, std::size_t position) const;

  /// Together: whether `GangOptions::stop_requested` has said so. All ranks get the same answer.
  [[nodiscard]] bool should_stop() const;

  /// Makes a T that stays with this rank for the gang's later runs, in place of any earlier T.
  template <class T, class... Arguments>
  T& keep(Arguments&&... arguments) const {
    put(typeid(T), nullptr);
    put(typeid(T), std::make_shared<T>(std::forward<Arguments>(arguments)...));
    return kept<T>();
  }
  /// Throws NotFound if no run has kept one.
  template <class T>
  [[nodiscard]] T& kept() const {
    return *static_cast<T*>(find(typeid(T)));
  }

  /// This rank's rows of one of `GangOptions::datasets`. All ranks read a split one at the same time, and
  /// get equally many rows. Valid until the next call for that name, or the function's end. Throws
  /// InvalidArgument for an unknown name.
  datasets::BatchReader& batches(const std::string& name, std::uint64_t epoch = 0,
                                 const datasets::BatchOptions& options = {}) const;
  /// The epoch in which the checkpoint that the gang started from was saved, or 0. Reading that epoch leaves
  /// out the rows that had been taken.
  [[nodiscard]] std::uint64_t first_epoch(const std::string& name) const;

  /// Together: saves to `GangOptions::checkpoints`, with the position of each split dataset.
  void save(ShardedOptimizer& optimizer, RunRecord record) const;
  /// Together: loads the newest checkpoint there, if there is one.
  std::optional<RunRecord> restore(ShardedOptimizer& optimizer) const;

 private:
  void put(const std::type_info& type, std::shared_ptr<void> value) const;
  [[nodiscard]] void* find(const std::type_info& type) const;

  Context& context_;
  compute::Device& device_;
  compute::Collective& collective_;
  Yield<Metrics>& reports_;
  std::shared_ptr<detail::RankState> state_;
};

}  // namespace troupe::train
