#pragma once

#include <troupe/train/inference.hpp>

#include "chat/chat.hpp"
#include "files/model_source.hpp"
#include "inference/request_rules.hpp"
#include "inference/scheduler.hpp"

namespace troupe::train {

/// What an InferenceModel has found.
struct detail::InferenceFiles {
  std::string name;
  InferenceModelOptions options;
  ModelSource source;
  ModelFiles files;
  std::map<std::string, std::string> adapters;  ///< Their folders, by name.
  RequestRules rules;
  std::optional<ChatEncoder> chat;
  std::string why_no_chat;
};

[[nodiscard]] RequestRules rules_for(const ModelFiles& files, const ModelSource& source,
                                     const std::map<std::string, std::string>& adapters = {});

/// What an engine is made from, in this process or in another.
struct EnginePlan {
  ModelSource source;
  std::map<std::string, std::string> texts;     ///< As in ModelFiles.
  std::map<std::string, std::string> adapters;  ///< Their folders, by name.
  bool on_gpu = false;
  bool bf16 = false;
  PassBounds bounds;
  std::optional<std::size_t> cache_tokens;
  std::size_t longest = 0;  ///< The most tokens that a sequence will have.
  /// The engines of one machine divide its cores and its spare memory.
  std::size_t engines_on_machine = 1;
  /// The model is being trained, with the adapter that `texts` describe if any. Only its frozen weights are
  /// read from `source`.
  bool in_training = false;

  /// Throws InvalidArgument for bad options. `device` is not Auto.
  [[nodiscard]] static EnginePlan of(const ModelSource& source, const ModelFiles& files,
                                     const InferenceOptions& options, DeviceChoice device);
  [[nodiscard]] static EnginePlan of(const InferenceModel& model, const InferenceOptions& options,
                                     DeviceChoice device);

  [[nodiscard]] compute::DType type() const { return bf16 ? compute::DType::BF16 : compute::DType::F32; }
  /// How many pages to give the cache, once all else is on the device. Throws OutOfMemory.
  [[nodiscard]] std::size_t cache_pages(std::size_t page_bytes) const;

  MSGPACK_DEFINE(source.folder, source.adapter, texts, adapters, on_gpu, bf16, bounds.sequences,
                 bounds.tokens, cache_tokens, longest, engines_on_machine, in_training)
};

/// The bounds that `options` ask for, or the defaults. Throws InvalidArgument.
[[nodiscard]] PassBounds pass_bounds(const InferenceOptions& options, bool on_gpu);

}  // namespace troupe::train
