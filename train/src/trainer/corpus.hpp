#pragma once

#include <troupe/datasets/tokens.hpp>
#include <troupe/train/config.hpp>

#include "files/hugging_face.hpp"

#include <string>
#include <vector>

namespace troupe::train {

/// A run's training and validation files, and the tokenizer for those that are text.
class Corpus {
 public:
  /// Finds the files and checks the tokenizer, which becomes `model`'s if it is not already.
  Corpus(const Context& context, const DataConfig& data, ModelFiles& model);

  /// Each reads its files, for ranks on the `consumers`' nodes. There is at least one sequence, unless no
  /// validation files were named.
  [[nodiscard]] datasets::Tokens read_train(const std::vector<NodeId>& consumers) const;
  [[nodiscard]] datasets::Tokens read_validation(const std::vector<NodeId>& consumers) const;

 private:
  [[nodiscard]] datasets::Tokens read(std::string_view key, const std::vector<std::string>& files,
                                      const std::vector<NodeId>& consumers) const;

  const Context& context_;
  std::vector<std::string> train_;
  std::vector<std::string> validation_;
  std::size_t sequence_length_;
  datasets::TokenOptions options_;
};

}  // namespace troupe::train
