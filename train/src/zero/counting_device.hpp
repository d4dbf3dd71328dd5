#pragma once

#include <troupe/compute/collective.hpp>

#include <array>

namespace troupe::train {

/// A device with no memory, which counts what it is asked for. An estimate of memory comes from running the
/// real constructors on it, so it cannot differ from what they take.
class CountingDevice final : public compute::Device {
 public:
  [[nodiscard]] double bytes(compute::Memory memory) const {
    return bytes_.at(static_cast<std::size_t>(memory));
  }

  [[nodiscard]] std::string name() const override { return "a device that only counts"; }
  compute::Buffer allocate(std::size_t bytes, compute::Memory memory) override {
    bytes_.at(static_cast<std::size_t>(memory)) += static_cast<double>(bytes);
    return {this, bytes, [](void* /*data*/) {}};
  }
  compute::Event make_event() override { return {}; }
  void record(compute::Stream /*stream*/, compute::Event /*event*/) override {}
  void wait(compute::Stream /*stream*/, compute::Event /*event*/) override {}
  void synchronize(compute::Event /*event*/, std::chrono::milliseconds /*timeout*/) override {}

 protected:
  void copy_bytes(compute::Stream /*stream*/, const void* /*from*/, void* /*to*/,
                  std::size_t /*bytes*/) override {}
  void launch(const compute::Zero& /*op*/) override {}

 private:
  std::array<double, 2> bytes_{};
};

/// The last rank of a group whose other ranks do not exist. It has the largest part of an uneven division.
class CountingCollective final : public compute::Collective {
 public:
  explicit CountingCollective(compute::WorldSize world) : Collective{{world.value - 1}, world} {}

  void synchronize(compute::Event /*event*/) override {}

 protected:
  void queue_all_reduce(const compute::Tensor& /*values*/) override {}
  void queue_reduce_scatter(const compute::Tensor& /*whole*/, const compute::Tensor& /*shard*/) override {}
  void queue_all_gather(const compute::Tensor& /*shard*/, const compute::Tensor& /*whole*/) override {}
};

}  // namespace troupe::train
