#include "zero/parameter_group.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>

namespace troupe::train {
namespace {

/// So many floats are loaded at a time.
constexpr std::size_t load_chunk = std::size_t{4} << 20U;

}  // namespace

ParameterGroup::ParameterGroup(Layout layout, bool frozen, const OptimizerOptions& options, Arena& arena,
                               compute::Collective& collective)
    : layout_{std::move(layout)},
      shards_{layout_, frozen && options.zero_stage < 3 ? 0 : options.zero_stage, arena.device(), collective},
      weights_{shards_, working_type(options.precision), arena} {
  if (frozen) return;
  const bool bf16_weights = options.precision == Precision::Bf16;
  const bool bf16_state = options.adamw.state == Precision::Bf16;
  gradients_.emplace(shards_,
                     GradientTypes{bf16_weights && bf16_state ? compute::DType::BF16 : compute::DType::F32,
                                   working_type(options.reduce_precision)},
                     arena);
  state_.emplace(
      shards_,
      AdamStateOptions{working_type(options.adamw.state), bf16_weights && !bf16_state, options.offload},
      arena);
}

compute::Tensor ParameterGroup::kept(State state, std::size_t layer) const {
  if (state == State::Weights && (!state_ || !state_->of(layer).master.present()))
    return weights_.kept(layer);
  if (!state_ || !gradients_) throw InvalidArgument{"a frozen parameter has only weights"};
  return state == State::Gradients ? gradients_->kept(layer)
                                   : state_->of(layer).all().at(static_cast<std::size_t>(state));
}

void ParameterGroup::load(State state, const ParameterSource& source) {
  if (state_) state_->await_offload();
  for (std::size_t layer = 0; layer < layout_.size(); ++layer) {
    const compute::Tensor target = kept(state, layer);
    const compute::Tensor& working = weights_.kept(layer);
    weights_.await_all_gather(layer);
    for (std::size_t first = 0; first < target.size(); first += load_chunk) {
      const std::size_t count = std::min(load_chunk, target.size() - first);
      std::vector<float> values =
          shards_.flat(layer).gather(source, shards_.kept_offset(layer) + first, count);
      shards_.upload(values, target.slice(first, count));
      if (state == State::Weights && target.type != working.type)
        shards_.upload(values, working.slice(first, count));
    }
    if (state == State::Weights) weights_.publish(layer);
  }
  loaded_ = loaded_ || state == State::Weights;
}

std::optional<Piece> ParameterGroup::kept_piece(std::size_t layer, std::size_t index) const {
  for (const Piece& piece :
       shards_.flat(layer).pieces(shards_.kept_offset(layer), shards_.kept_size(layer))) {
    if (piece.parameter == &layout_[layer][index]) return piece;
  }
  return std::nullopt;
}

void ParameterGroup::read(State state, std::size_t layer, std::size_t index, std::size_t first,
                          std::span<float> values) const {
  const std::optional<Piece> piece = kept_piece(layer, index);
  if (!piece || first < piece->first || first + values.size() > piece->first + piece->count) {
    throw InvalidArgument{"this rank keeps no such part of " + layout_[layer][index].name};
  }
  if (state_) state_->await_offload();
  shards_.download(
      kept(state, layer)
          .slice(piece->offset - shards_.kept_offset(layer) + first - piece->first, values.size()),
      values);
}

LayerTensors ParameterGroup::views(std::size_t layer) const {
  const FlatLayer& flat = shards_.flat(layer);
  return {flat.views(weights_.whole(layer)), gradients_
                                                 ? flat.views(gradients_->whole(layer))
                                                 : std::vector<compute::Tensor>(layout_[layer].size())};
}

void ParameterGroup::prepare(std::size_t layer, Pass pass) {
  weights_.acquire(layer, pass);
  if (gradients_ && pass == Pass::Backward) gradients_->acquire(layer);
}

void ParameterGroup::update(const compute::AdamW& step, compute::RoundingNoise noise) {
  if (!state_ || !gradients_) return;
  state_->begin_update();
  for (std::size_t layer = 0; layer < layout_.size(); ++layer) {
    compute::AdamW own = step;
    own.weights = weights_.kept(layer);
    own.gradients = gradients_->kept(layer);
    gradients_->await_sum(layer);
    weights_.await_all_gather(layer);
    state_->update(layer, own, noise.for_number(layer));
    weights_.publish(layer);
  }
}

}  // namespace troupe::train
