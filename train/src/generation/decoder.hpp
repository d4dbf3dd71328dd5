#pragma once

#include <troupe/compute/collective.hpp>

#include "generation/predictor.hpp"
#include "model/language_head.hpp"

#include <memory>

namespace troupe::train {

struct DecoderOptions {
  compute::DType type = compute::DType::F32;
  /// For a model that is spread over devices. Only those that compute layer 0 get logits.
  std::shared_ptr<Projector> projector;
  /// The group that `parameters` or `projector` exchange tensors in, if any; it is watched while waiting.
  compute::Collective* collective = nullptr;
};

/// A Predictor that keeps its texts' keys and values on a device. It allocates when a batch outgrows every
/// earlier one, and never for a token. Each call makes one forward pass, also for a batch of no texts.
class Decoder final : public Predictor {
 public:
  /// `parameters` and `device` must outlive this.
  Decoder(const ModelShape& shape, Parameters& parameters, compute::Device& device,
          DecoderOptions options = {});
  ~Decoder() override;

  std::span<const float> start(const Texts& texts, std::size_t room) override;
  std::span<const float> extend(std::span<const std::int32_t> tokens) override;

 private:
  struct Sizes {
    std::size_t texts = 0;
    std::size_t first_tokens = 0;  ///< Of a first pass, padding included.
    std::size_t cached_tokens = 0;
  };
  struct Memory;

  void reserve(const Sizes& needed);
  /// Runs the staged tokens, `length` for each text.
  std::span<const float> predict(std::size_t length, bool continues);

  ModelShape shape_;
  Parameters& parameters_;
  compute::Device& device_;
  DecoderOptions options_;
  compute::Event done_;
  Sizes reserved_;
  std::unique_ptr<Memory> memory_;
  std::vector<compute::KeyValueCache> caches_;
  std::vector<std::int32_t> lengths_;
  std::size_t room_ = 0;
};

}  // namespace troupe::train
