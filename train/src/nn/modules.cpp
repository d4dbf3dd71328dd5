#include <troupe/runtime/error.hpp>
#include <troupe/train/nn/modules.hpp>
#include <troupe/train/nn/sharding.hpp>

#include <cmath>

namespace troupe::train::nn {
namespace {

const Sharding& sharding_of(Value value) { return value.graph().model().sharding(); }

/// What comes before the last dot.
std::string parent_of(const std::string& name) {
  const std::size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(0, dot);
}

std::vector<Parameter::Band> named_bands(const std::string& name, std::vector<Parameter::Band> bands,
                                         const std::string& suffix) {
  const std::string parent = parent_of(name);
  const std::string prefix = parent.empty() ? "" : parent + ".";
  for (Parameter::Band& band : bands) band.name.insert(0, prefix).append(suffix);
  return bands;
}

Parameter gain_of(const std::string& name, std::size_t width) {
  return {.name = name + ".weight", .cols = width, .initial_mean = 1};
}

}  // namespace

Linear::Linear(Model& model, const std::string& name, std::size_t inputs, std::size_t outputs,
               const LinearOptions& options) {
  Division& division = projection_.division = options.division;
  std::size_t banded = 0;
  for (const Parameter::Band& band : options.bands) {
    if (options.division.sections.empty()) division.sections.push_back(band.rows);
    banded += band.rows;
  }
  if (!options.bands.empty() && banded != outputs)
    throw InvalidArgument{"the bands of " + name + " do not add up to its outputs"};
  projection_.weight = model.add(
      {.name = name + ".weight",
       .kind = options.stored_transposed ? Parameter::Kind::TransposedMatrix : Parameter::Kind::Matrix,
       .rows = outputs,
       .cols = inputs,
       .initial_deviation = options.deviation,
       .bands = named_bands(name, options.bands, ".weight")},
      division);
  if (options.bias) {
    projection_.bias = model.add(
        {.name = name + ".bias", .cols = outputs, .bands = named_bands(name, options.bands, ".bias")},
        division.along == Division::Along::Outputs ? division : Division{});
  }
  if (const std::optional<LowRankAdaptation>& lora = model.lora()) adapt(model, *lora);
}

/// The adapted bands' A matrices are stacked into one parameter, and so are their B matrices.
void Linear::adapt(Model& model, const LowRankAdaptation& lora) {
  const Parameter whole = model.whole(projection_.weight);
  const std::size_t held_rows = model[projection_.weight].rows;
  const auto name_of = [](const std::string& weight, const char* matrix) {
    return std::string{adapter_prefix} + parent_of(weight) + matrix;
  };
  // PEFT draws A evenly from within 1 / sqrt(inputs), which has this deviation.
  Parameter a{.name = name_of(whole.name, ".lora_A.weight"),
              .kind = Parameter::Kind::Matrix,
              .rows = 0,
              .cols = whole.cols,
              .initial_deviation = 1 / std::sqrt(3 * static_cast<float>(whole.cols))};
  Parameter b{.name = name_of(whole.name, ".lora_B.weight"),
              .kind = Parameter::Kind::Matrix,
              .rows = 0,
              .cols = lora.rank};
  std::vector<Range> columns;
  std::vector<std::size_t> sections;
  std::size_t first = 0;
  for (const Parameter::Band& band :
       whole.bands.empty() ? std::vector<Parameter::Band>{{whole.name, whole.rows}} : whole.bands) {
    const std::size_t held = band.rows * held_rows / whole.rows;
    first += held;
    if (!lora.adapts(parent_of(band.name))) continue;
    a.bands.push_back({name_of(band.name, ".lora_A.weight"), lora.rank});
    b.bands.push_back({name_of(band.name, ".lora_B.weight"), band.rows});
    a.rows += lora.rank;
    b.rows += band.rows;
    columns.push_back({first - held, held});
    sections.push_back(band.rows);
  }
  if (columns.empty()) return;

  Division division = projection_.division;
  if (!whole.bands.empty()) division.sections = sections;
  const Division of_a = division.along == Division::Along::Inputs ? division : Division{};
  const Division of_b = division.along == Division::Along::Outputs ? division : Division{};
  adapter_ = {{.weight = model.add_adapter(a, of_a), .division = of_a},
              model.add_adapter(b, of_b),
              columns,
              lora.scale};
}

Value Linear::operator()(Value input, std::optional<Value> residual) const {
  const Sharding& sharding = sharding_of(input);
  const Value base = sharding.project(input, projection_, residual);
  if (!adapter_) return base;
  Value low_rank = sharding.project(input, adapter_->a, std::nullopt);
  if (const std::optional<Value>& scales = input.graph().adapter_scales())
    low_rank = scale_columns(low_rank, *scales);
  low_rank = sharding.fan_out(low_rank, projection_.division);
  return add_low_rank(base, low_rank, adapter_->b, adapter_->bands, adapter_->scale);
}

Value Linear::then_gelu_into(const Linear& next, Value input, std::optional<Value> residual) const {
  if (adapter_ || next.adapter_) return next(gelu((*this)(input)), residual);
  return sharding_of(input).project_through_gelu(input, projection_, next.projection_, residual);
}

Embedding::Embedding(Model& model, const std::string& name, std::size_t rows, std::size_t width,
                     const EmbeddingOptions& options)
    : padding_index_{options.padding_index} {
  if (options.row_multiple == 0)
    throw InvalidArgument{"the `row_multiple` of " + name + " is 0; it must be at least 1"};
  table_ = model.add({.name = name + ".weight",
                      .kind = Parameter::Kind::Matrix,
                      .rows = rows,
                      .cols = width,
                      .padding_rows = compute::round_up(rows, options.row_multiple) - rows,
                      .initial_deviation = options.deviation});
}

Value Embedding::operator()(Value indices) const {
  return sharding_of(indices).look_up({.indices = indices, .table = table_, .padding_index = padding_index_});
}

Value Embedding::plus(Value indices, const Embedding& other, Value other_indices) const {
  if (other.padding_index_) return add((*this)(indices), other(other_indices));
  return sharding_of(indices).look_up({indices, table_, other_indices, other.table_, padding_index_});
}

LayerNorm::LayerNorm(Model& model, const std::string& name, std::size_t width, double epsilon)
    : weight_{model.add(gain_of(name, width))},
      bias_{model.add({.name = name + ".bias", .cols = width})},
      epsilon_{static_cast<float>(epsilon)} {}

RmsNorm::RmsNorm(Model& model, const std::string& name, std::size_t width, double epsilon)
    : weight_{model.add(gain_of(name, width))}, epsilon_{static_cast<float>(epsilon)} {}

}  // namespace troupe::train::nn
