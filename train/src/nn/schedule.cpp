#include "nn/schedule.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <ranges>
#include <set>
#include <span>

namespace troupe::train::nn {
namespace {

/// Consecutive nodes that use one layer. A node without weights joins the segment before it.
struct Segment {
  std::optional<std::size_t> layer;
  std::size_t first = 0;
  std::size_t end = 0;
};

/// What is known of one value.
struct ValueUse {
  const Node* producer = nullptr;
  std::size_t segment = 0;
  std::size_t readers = 0;
  bool leaves_segment = false;
  std::optional<std::size_t> tensor;
  std::optional<std::size_t> gradient;
};

bool lists(const std::vector<Value>& values, Value value) { return std::ranges::count(values, value) != 0; }

class Scheduler {
 public:
  Scheduler(const Graph& graph, Value output) : graph_{graph}, output_{output}, uses_(graph.values().size()) {
    const auto& all = graph.nodes();
    const auto last =
        std::ranges::find_if(all, [&](const Node& node) { return node.outputs.front() == output; });
    if (last == all.end())
      throw InvalidArgument{"a program's output must be the result of an op of its graph"};
    nodes_ = {all.begin(), last + 1};
    find_segments();
    ++uses_[output.id()].readers;
    uses_[output.id()].leaves_segment = true;
  }

  Schedule make(GradientMode mode) && {
    for (const Segment& segment : segments_) {
      Stage& stage = schedule_.forward.emplace_back(Stage{segment.layer});
      for (const Node& node : nodes_of(segment)) add_forward(node, stage);
    }
    schedule_.output = tensor_of(output_);
    if (mode != GradientMode::Nothing) add_backward_pass(mode == GradientMode::GradientsWithRecomputation);
    return std::move(schedule_);
  }

 private:
  [[nodiscard]] std::span<const Node> nodes_of(const Segment& segment) const {
    return nodes_.subspan(segment.first, segment.end - segment.first);
  }

  void find_segments() {
    segments_.emplace_back();
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      const Node& node = nodes_[index];
      if (!node.weights.empty()) {
        const std::size_t layer = node.weights.front().layer;
        if (segments_.back().layer.value_or(layer) != layer) segments_.push_back({.first = index});
        segments_.back().layer = layer;
      }
      segments_.back().end = index + 1;
      for (const Value input : node.inputs) {
        ValueUse& use = uses_[input.id()];
        ++use.readers;
        use.leaves_segment =
            use.leaves_segment || use.producer == nullptr || use.segment + 1 != segments_.size();
      }
      for (const Value output : node.outputs) uses_[output.id()] = {&node, segments_.size() - 1};
    }
  }

  std::size_t new_tensor(Value like) {
    schedule_.tensors.push_back(like.id());
    return schedule_.tensors.size() - 1;
  }

  std::size_t tensor_of(Value value) {
    std::optional<std::size_t>& tensor = uses_[value.id()].tensor;
    if (tensor) return *tensor;
    if (graph_.values()[value.id()].source == Graph::ValueInfo::Source::Node)
      throw InvalidArgument{"an op reads a value that no op has written"};
    tensor = new_tensor(value);
    schedule_.given.push_back({value.id(), *tensor});
    return *tensor;
  }

  /// Whether the one node that reads a value may change it.
  [[nodiscard]] bool can_overwrite(Value value) const {
    const ValueUse& use = uses_[value.id()];
    return use.readers == 1 && !use.leaves_segment && use.producer->memory != Node::Memory::View &&
           !lists(use.producer->saved, value);
  }

  static Step transfer(Step::Kind kind, Value like, std::size_t from, std::size_t to) {
    return {.kind = kind, .values = {{like.id(), from}, {like.id(), to}}};
  }

  std::size_t place_first_output(const Node& node, Stage& stage) {
    const Value output = node.outputs.front();
    if (node.memory == Node::Memory::Own) return new_tensor(output);
    const Value input = node.inputs.front();
    if (node.memory == Node::Memory::View || can_overwrite(input)) return tensor_of(input);
    const std::size_t copy = new_tensor(output);
    stage.steps.push_back(transfer(Step::Kind::Copy, output, tensor_of(input), copy));
    return copy;
  }

  void add_forward(const Node& node, Stage& stage) {
    Step step{Step::Kind::Forward, &node};
    for (const Value input : node.inputs) step.values.push_back({input.id(), tensor_of(input)});
    for (const Value output : node.outputs) {
      const std::size_t tensor =
          output == node.outputs.front() ? place_first_output(node, stage) : new_tensor(output);
      uses_[output.id()].tensor = tensor;
      step.values.push_back({output.id(), tensor});
    }
    for (const Value scratch : node.forward_scratch)
      step.values.push_back({scratch.id(), new_tensor(scratch)});
    stage.steps.push_back(std::move(step));
  }

  void add_backward_pass(bool recompute) {
    if (!output_.needs_gradient())
      throw InvalidArgument{"the output depends on no parameter that is trained"};
    if (output_.type() != compute::DType::F32)
      throw InvalidArgument{"a program that trains needs an F32 output"};
    schedule_.output_gradient = uses_[output_.id()].gradient = new_tensor(output_);
    for (const auto& segment : std::views::reverse(segments_)) {
      Stage stage{segment.layer};
      const std::span<const Node> nodes = nodes_of(segment);
      if (recompute) add_recomputation(nodes, stage);
      for (const Node& node : std::views::reverse(nodes)) add_backward(node, stage);
      if (!stage.steps.empty()) schedule_.backward.push_back(std::move(stage));
    }
    std::set<std::size_t> finished;
    for (Stage& stage : std::views::reverse(schedule_.backward)) {
      stage.finishes_gradients = stage.layer && finished.insert(*stage.layer).second;
    }
  }

  /// Runs again just the nodes that the segment's saved values depend on.
  void add_recomputation(std::span<const Node> nodes, Stage& stage) {
    std::set<std::size_t> wanted;
    const auto want = [&](const std::vector<Value>& values) {
      for (const Value value : values) {
        if (!uses_[value.id()].leaves_segment) wanted.insert(value.id());
      }
    };
    std::vector<const Node*> again;
    for (const Node& node : std::views::reverse(nodes)) {
      if (node.outputs.front().needs_gradient()) want(node.saved);
      if (std::ranges::none_of(node.outputs, [&](Value output) { return wanted.contains(output.id()); }))
        continue;
      want(node.inputs);
      again.push_back(&node);
    }
    for (const Node* node : std::views::reverse(again)) add_forward(*node, stage);
  }

  void add_backward(const Node& node, Stage& stage) {
    const Value output = node.outputs.front();
    const std::optional<std::size_t> d_output = uses_[output.id()].gradient;
    if (!d_output) return;
    Step step{.kind = Step::Kind::Backward, .node = &node, .gradients = {{output.id(), *d_output}}};
    for (const Value saved : node.saved) step.values.push_back({saved.id(), tensor_of(saved)});
    for (const Value scratch : node.backward_scratch)
      step.values.push_back({scratch.id(), new_tensor(scratch)});

    std::vector<Step> additions;
    const auto contribute = [&](Value input, std::size_t terms) {
      std::optional<std::size_t>& sum = uses_[input.id()].gradient;
      if (sum) {
        additions.push_back(transfer(Step::Kind::Add, input, terms, *sum));
      } else {
        sum = terms;
      }
    };
    for (const Value input : node.differentiated) {
      if (!input.needs_gradient()) continue;
      if (const std::optional<std::size_t> sum = uses_[input.id()].gradient; sum && node.accumulates) {
        step.gradients.push_back({input.id(), *sum, true});
      } else {
        contribute(input, step.gradients.emplace_back(Binding{input.id(), new_tensor(input)}).tensor);
      }
    }
    if (node.passes_gradient_to && node.passes_gradient_to->needs_gradient())
      contribute(*node.passes_gradient_to, *d_output);
    stage.steps.push_back(std::move(step));
    std::ranges::move(additions, std::back_inserter(stage.steps));
  }

  const Graph& graph_;
  Value output_;
  std::span<const Node> nodes_;
  std::vector<Segment> segments_;
  std::vector<ValueUse> uses_;  ///< By value.
  Schedule schedule_;
};

}  // namespace

Schedule make_schedule(const Graph& graph, Value output, GradientMode mode) {
  return Scheduler{graph, output}.make(mode);
}

}  // namespace troupe::train::nn
