#pragma once

#include <troupe/compute/device.hpp>

namespace troupe::train {

/// Runs the steps of a forward pass that depend on where a model's matrices are. This one has them all on
/// its device; a subclass spreads them over several, each of which makes the same calls.
class Projector {
 public:
  explicit Projector(compute::Device& device) : device_{device} {}
  Projector(const Projector&) = delete;
  Projector& operator=(const Projector&) = delete;
  virtual ~Projector() = default;

  /// Whether this device takes part in a layer of the Layout. The head counts as layer 0.
  [[nodiscard]] virtual bool computes(std::size_t /*layer*/) const { return true; }
  /// Brings the last layer's output to the devices that compute `layer`.
  virtual void hand_over(std::size_t /*layer*/, const compute::Tensor& /*stream*/) {}

  // The tables, weight and bias are this device's part; every other tensor is whole.
  virtual void embed(const compute::Embed& kernel) { device_.run(kernel); }
  virtual void project(const compute::Linear& kernel) { device_.run(kernel); }
  /// The same for a weight whose rows past `vocabulary` are padding. Their columns need not be filled.
  virtual void project_to(std::size_t /*vocabulary*/, const compute::Linear& kernel) { project(kernel); }

 protected:
  [[nodiscard]] compute::Device& device() const { return device_; }

 private:
  compute::Device& device_;
};

}  // namespace troupe::train
