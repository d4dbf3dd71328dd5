#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/train/generate.hpp>

#include <troupe/train/nn/model.hpp>

#include <vector>

namespace troupe::train {

/// Which device holds what of a model. It is a pure function of its arguments, so every process can work it
/// out for itself.
///
/// SPLIT-1 (held once): each row of each matrix, and in layer mode each vector too, is on exactly one rank.
/// SPLIT-2 (off is off): an entry that would hold no row has no rank.
class ModelSplit {
 public:
  /// Some proportion is above 0.
  ModelSplit(const Layout& layout, SplitMode mode, std::vector<double> proportions);

  [[nodiscard]] SplitMode mode() const { return mode_; }
  /// Each rank's position among the proportions.
  [[nodiscard]] const std::vector<std::size_t>& entries() const { return entries_; }

  /// Each rank's part of `total` things.
  [[nodiscard]] std::vector<nn::Range> divide(std::size_t total) const;
  /// In layer mode, who holds a layer. Rank 0 has the tables and the final norm, so a tied head is held once.
  [[nodiscard]] compute::Rank holder_of(std::size_t layer) const;

 private:
  SplitMode mode_;
  std::vector<double> proportions_;
  std::vector<std::size_t> entries_;
  std::vector<nn::Range> blocks_;
};

}  // namespace troupe::train
