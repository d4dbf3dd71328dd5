#include "zero/flat_layer.hpp"

#include <algorithm>

namespace troupe::train {

FlatLayer::FlatLayer(const Layer& layer, compute::WorldSize world)
    : layer_{&layer}, world_{world}, offsets_(layer.size()) {
  constexpr std::size_t aligned_elements = compute::alignment / size_of(compute::DType::BF16);
  for (const bool vectors : {false, true}) {
    decayed_size_ = size_;
    for (std::size_t index = 0; index < layer.size(); ++index) {
      if ((layer[index].kind == Parameter::Kind::Vector) != vectors) continue;
      offsets_[index] = size_;
      size_ += compute::round_up(layer[index].padded_size(), aligned_elements);
    }
  }
  size_ = compute::round_up(size_, aligned_elements * world.value);
}

std::vector<compute::Tensor> FlatLayer::views(const compute::Tensor& flat) const {
  std::vector<compute::Tensor> result;
  for (std::size_t index = 0; index < offsets_.size(); ++index) {
    const Parameter& parameter = (*layer_)[index];
    result.push_back(flat.slice(offsets_[index], parameter.padded_size())
                         .view(parameter.rows + parameter.padding_rows, parameter.cols));
  }
  return result;
}

std::vector<Piece> FlatLayer::pieces(std::size_t offset, std::size_t count) const {
  std::vector<Piece> result;
  for (std::size_t index = 0; index < offsets_.size(); ++index) {
    const Parameter& parameter = (*layer_)[index];
    const std::size_t begin = std::max(offset, offsets_[index]);
    const std::size_t end = std::min(offset + count, offsets_[index] + parameter.size());
    if (begin < end) result.push_back({&parameter, begin - offsets_[index], end - begin, begin});
  }
  return result;
}

std::vector<float> FlatLayer::gather(const ParameterSource& source, std::size_t offset,
                                     std::size_t count) const {
  std::vector<float> values(count);
  for (const Piece& piece : pieces(offset, count)) {
    source(*piece.parameter, piece.first, std::span{values}.subspan(piece.offset - offset, piece.count));
  }
  return values;
}

}  // namespace troupe::train
