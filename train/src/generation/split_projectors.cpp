#include "generation/split_projectors.hpp"

#include <algorithm>

namespace troupe::train {

using compute::DType;
using compute::Tensor;

namespace {

/// What both modes need to exchange activations.
class SplitProjector : public Projector {
 public:
  SplitProjector(const ModelSplit& split, compute::Device& device, compute::Collective& collective)
      : Projector{device}, split_{split}, collective_{collective}, event_{device.make_event()} {}

 protected:
  [[nodiscard]] const ModelSplit& split() const { return split_; }
  [[nodiscard]] compute::Collective& collective() const { return collective_; }

  void wait_for_kernels() {
    device().record(compute::Stream::Compute, event_);
    collective_.synchronize(event_);
  }

  /// A tensor in `memory`, which grows if it must.
  Tensor take(compute::Buffer& memory, DType type, std::size_t rows, std::size_t cols) {
    if (const std::size_t bytes = std::max<std::size_t>(rows * cols * size_of(type), 1);
        memory.bytes() < bytes) {
      wait_for_kernels();
      memory = device().allocate(bytes, compute::Memory::Device);
    }
    return memory.tensor(type, rows, cols);
  }

  /// An aligned row of at least `elements` for each rank.
  Tensor take_slots(DType type, std::size_t elements) {
    return take(slots_, type, collective_.world().value, compute::round_up(elements, compute::alignment));
  }

  /// Puts an operation of the collective between the kernels before and after it.
  template <class Operation>
  void between_kernels(const Operation& operation) {
    device().record(compute::Stream::Compute, event_);
    device().wait(compute::Stream::Collective, event_);
    operation();
    device().record(compute::Stream::Collective, event_);
    device().wait(compute::Stream::Compute, event_);
  }

  void gather(const Tensor& slots) {
    between_kernels([&] { collective_.all_gather(collective_.shard_of(slots), slots); });
  }

 private:
  const ModelSplit& split_;
  compute::Collective& collective_;
  compute::Event event_;
  compute::Buffer slots_;
};

/// One rank computes at a time, and passes the residual stream to the next.
class LayerProjector final : public SplitProjector {
 public:
  using SplitProjector::SplitProjector;

  [[nodiscard]] bool computes(std::size_t layer) const override {
    return split().holder_of(layer) == collective().rank();
  }

  void hand_over(std::size_t layer, const Tensor& stream) override {
    const compute::Rank sender = split().holder_of(layer - 1);
    if (sender == split().holder_of(layer)) return;
    const Tensor slots = take_slots(stream.type, stream.size());
    const Tensor sent = slots.slice(sender.value * slots.cols, stream.size());
    if (computes(layer - 1)) device().copy(compute::Stream::Compute, stream, sent);
    gather(slots);
    if (computes(layer)) device().copy(compute::Stream::Compute, sent, stream);
  }
};

/// Each rank computes some columns of every product, and then all have the whole of it.
class RowProjector final : public SplitProjector {
 public:
  using SplitProjector::SplitProjector;

  /// Each rank looks up the rows that it has and zeros for the rest, so the sum is the embedding.
  void embed(const compute::Embed& kernel) override {
    compute::Embed own = kernel;
    own.tokens = own_indices(kernel.tokens, split().layout()[0][0], tokens_);
    if (kernel.positions.present())
      own.positions = own_indices(kernel.positions, split().layout()[0][1], positions_);
    device().run(own);
    const Tensor sum = take(columns_, DType::F32, 1, kernel.output.size());
    device().run(compute::Convert{kernel.output, sum});
    between_kernels([&] { collective().all_reduce(sum); });
    device().run(compute::Convert{sum, kernel.output});
  }

  void project(const compute::Linear& kernel) override { project_to(kernel.output.cols, kernel); }

  /// `pre_gelu`, which only a backward pass reads, is not filled.
  void project_to(std::size_t cols, const compute::Linear& kernel) override {
    const Tensor& output = kernel.output;
    const std::vector<Range> ranges = split().divide(cols);
    const Tensor slots =
        take_slots(output.type, output.rows * std::ranges::max(ranges, {}, &Range::count).count);
    const auto columns_of = [&](std::size_t rank) {
      return slots.slice_rows(rank, 1).view(output.rows, ranges[rank].count);
    };

    if (const Range range = ranges[collective().rank().value]; range.count != 0) {
      compute::Linear own{
          .input = kernel.input, .weight = kernel.weight, .output = columns_of(collective().rank().value)};
      const Tensor columns = take(columns_, output.type, output.rows, range.count);
      if (kernel.bias.present()) own.bias = kernel.bias.slice(range.first, range.count);
      if (kernel.pre_gelu.present()) own.pre_gelu = columns;
      if (kernel.residual.present()) {
        device().run(compute::CopyColumns{kernel.residual, range.first, columns, 0, range.count});
        own.residual = columns;
      }
      device().run(own);
    }
    gather(slots);
    for (std::size_t rank = 0; rank < ranges.size(); ++rank) {
      device().run(compute::CopyColumns{columns_of(rank), 0, output, ranges[rank].first, ranges[rank].count});
    }
  }

 private:
  /// `indices` into a whole table as indices into this rank's rows of it, or negative.
  Tensor own_indices(const Tensor& indices, const Parameter& table, compute::Buffer& memory) {
    const Range range = split().divide(table.rows)[collective().rank().value];
    const Tensor result = take(memory, DType::I32, 1, indices.size());
    std::vector<std::int32_t> values(indices.size());
    const Tensor host{values.data(), DType::I32, 1, values.size()};
    device().copy(compute::Stream::Compute, indices, host);
    wait_for_kernels();
    for (std::int32_t& index : values) {
      index -= static_cast<std::int32_t>(range.first);
      if (index >= static_cast<std::int32_t>(range.count)) index = -1;
    }
    device().copy(compute::Stream::Compute, host, result);
    wait_for_kernels();
    return result;
  }

  compute::Buffer tokens_;
  compute::Buffer positions_;
  compute::Buffer columns_;
};

}  // namespace

std::shared_ptr<Projector> projector_for(const ModelSplit& split, compute::Device& device,
                                         compute::Collective& collective) {
  if (collective.world().value == 1) return std::make_shared<Projector>(device);
  if (split.mode() == SplitMode::Layer) return std::make_shared<LayerProjector>(split, device, collective);
  return std::make_shared<RowProjector>(split, device, collective);
}

}  // namespace troupe::train
