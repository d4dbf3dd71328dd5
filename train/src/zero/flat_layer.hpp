#pragma once

#include <troupe/compute/collective.hpp>

#include <troupe/train/parameters.hpp>

#include <vector>

namespace troupe::train {

/// Some consecutive elements of one parameter.
struct Piece {
  const Parameter* parameter = nullptr;
  std::size_t first = 0;  ///< Within the parameter.
  std::size_t count = 0;
  std::size_t offset = 0;  ///< Within the flat layer.
};

/// Where a layer's parameters lie in one flat tensor, matrices first.
///
/// FLAT-1 (aligned): each parameter and each of the equal shards starts on `compute::alignment`.
/// FLAT-2 (covered once): the pieces of all shards hold each element exactly once, and no padding.
class FlatLayer {
 public:
  /// `layer` must outlive this.
  FlatLayer(const Layer& layer, compute::WorldSize world);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t shard_size() const { return size_ / world_.value; }
  /// How many leading elements belong to matrices.
  [[nodiscard]] std::size_t decayed_size() const { return decayed_size_; }

  /// A view of each parameter within `flat`.
  [[nodiscard]] std::vector<compute::Tensor> views(const compute::Tensor& flat) const;

  /// What lies in elements [offset, offset + count).
  [[nodiscard]] std::vector<Piece> pieces(std::size_t offset, std::size_t count) const;
  [[nodiscard]] std::vector<Piece> pieces_of(compute::Rank rank) const {
    return pieces(rank.value * shard_size(), shard_size());
  }

  /// Those elements as `source` gives them, with zeros for padding.
  [[nodiscard]] std::vector<float> gather(const ParameterSource& source, std::size_t offset,
                                          std::size_t count) const;

 private:
  const Layer* layer_;
  compute::WorldSize world_;
  std::vector<std::size_t> offsets_;
  std::size_t decayed_size_ = 0;
  std::size_t size_ = 0;
};

}  // namespace troupe::train
