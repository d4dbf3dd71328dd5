#pragma once

#include <cstddef>
#include <string>
#include <vector>

/// A linear model over pairs of adjacent bytes. It stands for anything that is slow to load and quicker on
/// a batch; its weights are a formula, so that a client can check every answer.
class Model {
 public:
  Model() : weights_(std::size_t{256} * 256) {
    for (std::size_t pair = 0; pair < weights_.size(); ++pair)
      weights_[pair] = static_cast<int>(pair * 7919 % 201) - 100;
  }

  std::vector<int> score(const std::vector<std::string>& texts) const {
    std::vector<int> scores;
    for (const std::string& text : texts) {
      int& score = scores.emplace_back();
      for (std::size_t i = 1; i < text.size(); ++i) {
        score +=
            weights_[(static_cast<unsigned char>(text[i - 1]) * 256U) + static_cast<unsigned char>(text[i])];
      }
    }
    return scores;
  }

 private:
  std::vector<int> weights_;
};
