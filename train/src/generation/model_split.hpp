#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/train/generate.hpp>

#include "model/parameters.hpp"

#include <vector>

namespace troupe::train {

/// Some consecutive rows of a matrix, or blocks of a model.
struct Range {
  std::size_t first = 0;
  std::size_t count = 0;
};

/// Which device holds what of a model. It is a pure function of its arguments, so every process can work it
/// out for itself.
///
/// SPLIT-1 (held once): each row of each matrix, and in layer mode each vector too, is on exactly one rank.
/// SPLIT-2 (off is off): an entry that would hold no row has no rank.
class ModelSplit {
 public:
  /// Some proportion is above 0.
  ModelSplit(Layout layout, SplitMode mode, std::vector<double> proportions);

  [[nodiscard]] SplitMode mode() const { return mode_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  /// Each rank's position among the proportions.
  [[nodiscard]] const std::vector<std::size_t>& entries() const { return entries_; }

  /// Each rank's part of `total` things.
  [[nodiscard]] std::vector<Range> divide(std::size_t total) const;
  /// In layer mode, who holds a layer. Rank 0 has the tables and the final norm, so a tied head is held once.
  [[nodiscard]] compute::Rank holder_of(std::size_t layer) const;

  /// The layout as one rank holds it: matrices with fewer rows and no padding, or layers that are empty.
  [[nodiscard]] Layout part_of(compute::Rank rank) const;
  /// The weights of that part, given the whole model's. Valid while this lives.
  [[nodiscard]] ParameterSource weights_of(compute::Rank rank, ParameterSource whole) const;

 private:
  Layout layout_;
  SplitMode mode_;
  std::vector<double> proportions_;
  std::vector<std::size_t> entries_;
  std::vector<Range> blocks_;
};

}  // namespace troupe::train
