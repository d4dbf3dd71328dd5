#pragma once

#include <troupe/train/config.hpp>

#include "files/safetensors.hpp"
#include "model/parameters.hpp"

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace troupe::train {

/// Everything in a Hugging Face model folder but the weights: config.json and the tokenizer's files.
struct ModelFiles {
  ModelShape shape;
  std::vector<std::int32_t> end_tokens;      ///< Generation stops after one of these.
  std::map<std::string, std::string> texts;  ///< By file name.
  bool scores = false;                       ///< Whether it is a sequence classifier, such as a reward model.

  [[nodiscard]] static ModelFiles describe(const ModelShape& shape);
  /// A feature that Troupe lacks is refused by name.
  [[nodiscard]] static ModelFiles read(const std::filesystem::path& folder);
  /// The same, from texts that were read earlier. Messages name them as being in `folder`.
  [[nodiscard]] static ModelFiles parse(std::map<std::string, std::string> texts,
                                        const std::filesystem::path& folder);

  [[nodiscard]] Layout layout() const;
  /// The same trunk as a classifier with one label, which transformers reads at a sequence's last token.
  [[nodiscard]] ModelFiles with_score_head() const;

  /// The text of tokenizer.json, or nothing if there is none.
  [[nodiscard]] std::string tokenizer() const;
  /// Replaces every tokenizer file.
  void set_tokenizer(std::string json);
};

/// The largest tokenizer.json, or other text file of a model, that is read.
inline constexpr std::uint64_t most_model_text_bytes = std::uint64_t{128} << 20U;

/// A folder's weights, in one safetensors file or several. Throws InvalidData, naming the tensor, if one of
/// `layout` is missing or of another shape, or if the files hold one that the model does not use.
[[nodiscard]] ParameterSource open_weights(const std::filesystem::path& folder, const Layout& layout);

/// Writes a new folder, in fp32 and one tensor at a time. It appears only when it is complete.
void save_model(const std::filesystem::path& folder, const ModelFiles& files, const ParameterSource& weights);

}  // namespace troupe::train
