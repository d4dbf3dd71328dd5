#pragma once

#include <troupe/runtime/error.hpp>

#include "nn/workspace.hpp"

#include <algorithm>

namespace troupe::train::nn {

/// The Frame of one step.
class StepFrame final : public Frame {
 public:
  /// What the steps of a stage share.
  struct Context {
    compute::Device& device;
    const Model& model;
    const Workspace& workspace;
    const HeldLayer* layer = nullptr;
    compute::Event event{};  ///< For ordering exchanges.
  };

  StepFrame(const Context& context, const Step& step) : context_{context}, step_{step} {}

  [[nodiscard]] compute::Device& device() const override { return context_.device; }

  [[nodiscard]] compute::Tensor operator[](Value value) const override {
    const Binding* binding = find(step_.values, value);
    if (binding == nullptr) throw InvalidArgument{"a node uses a value that it did not list"};
    return context_.workspace.tensor(binding->tensor);
  }

  [[nodiscard]] compute::Tensor operator[](Weight weight) const override {
    return layer_of(weight).weight(weight.index);
  }

  [[nodiscard]] compute::Tensor gradient(Value value) const override {
    const Binding* binding = find(step_.gradients, value);
    return binding != nullptr ? context_.workspace.tensor(binding->tensor) : compute::Tensor{};
  }

  [[nodiscard]] compute::Tensor gradient(Weight weight) const override {
    return context_.model[weight].frozen ? compute::Tensor{} : layer_of(weight).gradient(weight.index);
  }

  [[nodiscard]] bool has_terms(Value value) const override {
    const Binding* binding = find(step_.gradients, value);
    return binding != nullptr && binding->has_terms;
  }

  [[nodiscard]] std::span<const std::int32_t> on_host(Value value) const override {
    return context_.workspace.fed(value.id());
  }

  void exchange(const std::function<void()>& operations) const override {
    device().record(compute::Stream::Compute, context_.event);
    device().wait(compute::Stream::Collective, context_.event);
    operations();
    device().record(compute::Stream::Collective, context_.event);
    device().wait(compute::Stream::Compute, context_.event);
  }

 private:
  static const Binding* find(const std::vector<Binding>& bindings, Value value) {
    const auto found = std::ranges::find(bindings, value.id(), &Binding::value);
    return found == bindings.end() ? nullptr : &*found;
  }

  [[nodiscard]] const HeldLayer& layer_of(Weight weight) const {
    const std::vector<Weight>& listed = step_.node->weights;
    if (listed.empty() || listed.front().layer != weight.layer)
      throw InvalidArgument{"a node uses a weight that it did not list"};
    return *context_.layer;
  }

  const Context& context_;
  const Step& step_;
};

}  // namespace troupe::train::nn
