#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace troupe::train {

using Texts = std::vector<std::vector<std::int32_t>>;

/// Gives the logits of the token that follows each of a batch of texts: a row as long as the vocabulary for
/// each, valid until the next call. The caller keeps tokens below the vocabulary.
class Predictor {
 public:
  Predictor() = default;
  Predictor(const Predictor&) = delete;
  Predictor& operator=(const Predictor&) = delete;
  virtual ~Predictor() = default;

  /// Forgets earlier texts. No text is empty, and none will grow past `room` tokens or the model's context.
  virtual std::span<const float> start(const Texts& texts, std::size_t room) = 0;

  /// Appends a token to each text. A negative one leaves its text as it is, with a row that means nothing.
  virtual std::span<const float> extend(std::span<const std::int32_t> tokens) = 0;
};

}  // namespace troupe::train
