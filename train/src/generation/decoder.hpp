#pragma once

#include <troupe/compute/collective.hpp>

#include "generation/predictor.hpp"
#include "models/language_model.hpp"

#include <memory>

namespace troupe::train {

struct DecoderOptions {
  compute::DType type = compute::DType::F32;
  /// The group that the parameters or the model's sharding exchange tensors in, if any; it is watched while
  /// waiting.
  compute::Collective* collective = nullptr;
};

/// A Predictor that keeps its texts' keys and values on a device. It allocates when a batch outgrows every
/// earlier one, and never for a token. Each call makes one forward pass, also for a batch of no texts. Only
/// ranks that compute layer 0 get logits.
class Decoder final : public Predictor {
 public:
  /// `model`, `parameters` and `device` must outlive this.
  Decoder(const LanguageModel& model, Parameters& parameters, compute::Device& device,
          const DecoderOptions& options = {});
  ~Decoder() override;

  std::span<const float> start(const Texts& texts, std::size_t room) override;
  std::span<const float> extend(std::span<const std::int32_t> tokens) override;

 private:
  struct Sizes {
    std::size_t texts = 0;
    std::size_t first_tokens = 0;  ///< Of a first pass.
    std::size_t cached_tokens = 0;
  };
  /// One pass's tokens, text after text.
  struct Rows {
    std::vector<std::int32_t> tokens;
    std::vector<std::int32_t> positions;
    std::vector<std::int32_t> texts;
    std::vector<std::int32_t> offsets;
    std::vector<std::int32_t> last_rows;  ///< Which row ends each text.

    void clear();
    void add(std::span<const std::int32_t> text, std::int32_t first_position);
  };
  class Network;

  void reserve(const Sizes& needed);

  const LanguageModel& model_;
  Parameters& parameters_;
  compute::Device& device_;
  DecoderOptions options_;
  Sizes reserved_;
  std::unique_ptr<Network> network_;
  Rows rows_;
  std::vector<std::int32_t> lengths_;
  std::size_t room_ = 0;
  bool continues_ = false;  ///< Whether this pass's tokens follow those in the cache.
};

}  // namespace troupe::train
