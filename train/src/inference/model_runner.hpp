#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/compute/ops/paged_attention.hpp>

#include "inference/inference_pass.hpp"
#include "inference/scheduler.hpp"
#include "models/language_model.hpp"
#include "zero/arena.hpp"

#include <map>
#include <memory>

namespace troupe::train {

struct RunnerOptions {
  compute::DType type = compute::DType::F32;
  PassBounds bounds;
  bool on_gpu = false;
  /// The group that the parameters or the model's sharding exchange tensors in, if any. It is watched while
  /// waiting.
  compute::Collective* collective = nullptr;
  /// If the model's adapter is several side by side: for no adapter and then for each of them, the scale of
  /// each column of the low-rank activations.
  std::vector<std::vector<float>> adapter_scales;
};

/// Runs passes on one device, and owns the key-value cache there. Only ranks that compute layer 0 get
/// results.
class ModelRunner final : public PassRunner {
 public:
  /// `model`, `parameters` and `device` must outlive this.
  ModelRunner(const LanguageModel& model, Parameters& parameters, compute::Device& device,
              RunnerOptions options);
  ~ModelRunner() override;

  /// What one page takes on this device, over all layers. It is 0 on a rank that attends to nothing.
  [[nodiscard]] std::size_t page_bytes() const;
  /// Call it before the first pass, and after `free_cache`.
  void allocate_cache(std::size_t pages);
  void free_cache();

  std::span<const float> run(const InferencePass& pass) override;

 private:
  enum class Kind : std::uint8_t {
    Sampling,
    Decoding,  ///< On a GPU, for passes with one token of each sequence. They are replayed as graphs.
    Logits,
  };
  class Network;

  [[nodiscard]] Network& network(Kind kind);

  const LanguageModel& model_;
  Parameters& parameters_;
  RunnerOptions options_;
  compute::Device& device_;
  std::unique_ptr<Arena> cache_memory_;
  std::vector<compute::PagedCache> caches_;  ///< For each attention, in order.
  std::map<Kind, std::unique_ptr<Network>> networks_;
};

}  // namespace troupe::train
