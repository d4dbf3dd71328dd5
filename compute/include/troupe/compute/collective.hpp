#pragma once

#include <troupe/compute/device.hpp>
#include <troupe/compute/tensor.hpp>

#include <compare>
#include <cstddef>
#include <cstdint>

namespace troupe::compute {

/// One member of a group, from 0.
struct Rank {
  std::size_t value = 0;
  auto operator<=>(const Rank&) const = default;
};

/// The number of ranks in a group.
struct WorldSize {
  std::size_t value = 1;
  auto operator<=>(const WorldSize&) const = default;
};

/// Names an operation that `Collective::run_next_behind` let go on. The default names none.
enum class Ticket : std::uint64_t {};

/// One rank's end of a group that exchanges tensors, used by the thread that uses its Device.
///
/// Operations are queued on that device's `Stream::Collective`, on tensors in `Memory::Device`.
/// Every rank calls the same operations in the same order, with the same types and sizes.
///
/// No call waits for ever: one throws PeerLost, naming the rank where that is known, once a rank has
/// died or has not answered within the timeout that the group was made with. The group is then unusable.
class Collective {
 public:
  Collective(Rank rank, WorldSize world);
  Collective(const Collective&) = delete;
  Collective& operator=(const Collective&) = delete;
  virtual ~Collective() = default;

  [[nodiscard]] Rank rank() const { return rank_; }
  [[nodiscard]] WorldSize world() const { return world_; }

  /// This rank's part of a tensor whose size is a multiple of the world size.
  [[nodiscard]] Tensor shard_of(const Tensor& whole) const;

  /// Replaces `values` by their sum over the ranks. Every rank gets the same bits. They are F32, or BF16 if
  /// `sums_bf16` says so; a BF16 sum is rounded after each addition.
  void all_reduce(const Tensor& values);

  /// Gives `shard` this rank's part of the sum of `whole` over the ranks, for the types of `all_reduce`.
  /// `shard` is `shard_of(whole)` or lies outside `whole`.
  void reduce_scatter(const Tensor& whole, const Tensor& shard);

  /// Fills `whole` with every rank's `shard`, in rank order, for any type.
  /// `shard` is `shard_of(whole)` or lies outside `whole`.
  void all_gather(const Tensor& shard, const Tensor& whole);

  /// Blocks the host until an event of the device, on any stream, has finished.
  virtual void synchronize(Event event) = 0;

  /// On a CPU an operation is done when it returns. This lets the next one go on beside the host's kernels,
  /// where that helps, until `finish`, `synchronize` or a later operation has waited for it. Devices with
  /// streams do so anyway, and ignore both calls.
  [[nodiscard]] virtual Ticket run_next_behind() { return {}; }
  /// Blocks until the operation that `ticket` names is done. An implementation that overrides
  /// `run_next_behind` must override this too. By default it does nothing.
  virtual void finish(Ticket /*ticket*/) {}

 protected:
  // The arguments of the `queue_` functions have been checked, and are not empty.

  /// Implements `all_reduce` on `Stream::Collective`.
  virtual void queue_all_reduce(const Tensor& values) = 0;
  /// Implements `reduce_scatter` on `Stream::Collective`. It must work when `shard` is `shard_of(whole)`.
  virtual void queue_reduce_scatter(const Tensor& whole, const Tensor& shard) = 0;
  /// Implements `all_gather` on `Stream::Collective`. It must work when `shard` is `shard_of(whole)`.
  virtual void queue_all_gather(const Tensor& shard, const Tensor& whole) = 0;
  /// Whether this implementation can sum BF16 tensors. All of Troupe's own can.
  [[nodiscard]] virtual bool sums_bf16() const { return false; }

 private:
  void check_summable(const Tensor& tensor) const;
  void check_shard(const Tensor& shard, const Tensor& whole) const;

  Rank rank_;
  WorldSize world_;
};

}  // namespace troupe::compute
