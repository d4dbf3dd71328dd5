#include <troupe/compute/ops/pack_matrix.hpp>
#include <troupe/runtime/error.hpp>
#include <troupe/train/nn/model.hpp>
#include <troupe/train/nn/sharding.hpp>

#include <utility>

namespace troupe::train::nn {

std::size_t Slices::count() const {
  std::size_t total = 0;
  for (const Range& range : ranges) total += range.count;
  return total;
}

Model::Model(ModelOptions options) : options_{std::move(options)}, layout_(1), whole_layout_(1), slices_(1) {
  if (!options_.sharding) options_.sharding = std::make_shared<Sharding>();
  if (options_.lora && (options_.lora->rank == 0 || !options_.lora->adapts)) {
    throw InvalidArgument{"LoRA needs a `rank` of at least 1, and a function `adapts`"};
  }
}

void Model::begin_layer() {
  if (layout_.back().empty()) return;
  layout_.emplace_back();
  whole_layout_.emplace_back();
  slices_.emplace_back();
}

Weight Model::add(Parameter parameter, const Division& division, std::optional<std::size_t> layer) {
  parameter.frozen = parameter.frozen || options_.lora;
  const Weight weight = place(std::move(parameter), division, layer.value_or(layout_.size() - 1));
  Parameter& held = layout_[weight.layer][weight.index];
  held.packed = options_.pack_matrices && compute::can_be_packed(held.rows + held.padding_rows, held.cols);
  return weight;
}

Weight Model::add_adapter(Parameter parameter, const Division& division) {
  return place(std::move(parameter), division, layout_.size() - 1);
}

Weight Model::place(Parameter parameter, const Division& division, std::size_t layer) {
  if (layer >= layout_.size()) throw InvalidArgument{"the model has no layer " + std::to_string(layer)};
  whole_layout_[layer].push_back(parameter);
  if (const auto& slices = slices_[layer].emplace_back(sharding().part_of(parameter, layer, division))) {
    if (slices->of_columns) {
      parameter.cols = slices->count();
    } else {
      parameter.rows = slices->count();
    }
    parameter.padding_rows = 0;
    parameter.bands.clear();
    parameter.divided = true;
  }
  layout_[layer].push_back(std::move(parameter));
  return {layer, layout_[layer].size() - 1};
}

void Model::freeze(std::string_view prefix) {
  bool found = false;
  for (Layout* layout : {&layout_, &whole_layout_}) {
    for (Layer& layer : *layout) {
      for (Parameter& parameter : layer) {
        if (!parameter.name.starts_with(prefix)) continue;
        parameter.frozen = true;
        found = true;
      }
    }
  }
  if (!found) throw NotFound{"no parameter's name begins with \"" + std::string{prefix} + "\""};
}

}  // namespace troupe::train::nn
