#include "nn/workspace.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <string>

namespace troupe::train::nn {

using Source = Graph::ValueInfo::Source;

Workspace::Workspace(const Graph& graph, const Schedule& schedule, compute::Device& device)
    : graph_{graph},
      schedule_{schedule},
      plan_{plan_memory(graph, schedule)},
      rows_{graph.most_rows()},
      fed_(graph.values().size()) {
  buffers_.reserve(plan_.buffer_bytes.size());
  for (const std::size_t bytes : plan_.buffer_bytes)
    buffers_.push_back(device.allocate(bytes, compute::Memory::Device));
}

compute::Tensor Workspace::tensor(std::size_t index) const {
  const Graph::ValueInfo& value = graph_.values()[schedule_.tensors[index]];
  return buffers_[plan_.buffer_of[index]].tensor(value.type, rows_[static_cast<std::size_t>(value.rows)],
                                                 value.cols);
}

std::size_t Workspace::most_given_bytes() const {
  std::size_t bytes = 0;
  for (const Binding& given : schedule_.given) bytes += plan_.buffer_bytes[plan_.buffer_of[given.tensor]];
  return bytes;
}

void Workspace::feed(Value input, compute::DType type, std::span<const std::byte> bytes) {
  if (&input.graph() != &graph_) throw InvalidArgument{"a program was fed a value of another graph"};
  const Graph::ValueInfo& value = graph_.values()[input.id()];
  if (value.source != Source::Input && value.source != Source::ShapeInput)
    throw InvalidArgument{"only a graph's inputs can be fed"};
  const std::size_t count = bytes.size() / size_of(type);
  if (type != value.type || count % value.cols != 0 || count / value.cols > graph_.most(value.rows)) {
    throw InvalidArgument{"an input was fed " + compute::to_string({nullptr, type, 1, count}) +
                          "; it takes whole rows, up to " +
                          compute::to_string({nullptr, value.type, graph_.most(value.rows), value.cols})};
  }
  std::optional<std::vector<std::int32_t>>& words = fed_.at(input.id());
  if (!words) words.emplace();
  words->resize(count);
  std::ranges::copy(bytes, std::as_writable_bytes(std::span{*words}).begin());
}

void Workspace::begin_pass() {
  const auto rows_fed = [&](const Binding& given) {
    if (!fed_[given.value]) throw InvalidArgument{"an input of the program has not been fed"};
    return fed(given.value).size() / graph_.values()[given.value].cols;
  };
  for (const bool comparing : {false, true}) {
    for (const Binding& given : schedule_.given) {
      const Graph::ValueInfo& value = graph_.values()[given.value];
      if (value.source == Source::Constant) continue;
      std::size_t& rows = rows_[static_cast<std::size_t>(value.rows)];
      if (comparing && rows != rows_fed(given)) {
        throw InvalidArgument{"inputs that share their rows were fed " + std::to_string(rows_fed(given)) +
                              " and " + std::to_string(rows) + " rows"};
      }
      rows = rows_fed(given);
    }
  }
}

void Workspace::describe_shape(std::vector<std::int64_t>& shape) const {
  shape.assign(rows_.begin(), rows_.end());
  for (const Binding& given : schedule_.given) {
    if (graph_.values()[given.value].source == Source::ShapeInput)
      std::ranges::copy(fed(given.value), std::back_inserter(shape));
  }
}

}  // namespace troupe::train::nn
