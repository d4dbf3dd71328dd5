#pragma once

#include <troupe/train/config.hpp>

#include "files/model_weights.hpp"
#include "models/language_model.hpp"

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
  std::optional<AdapterSpec> adapter;        ///< That is being trained.

  [[nodiscard]] static ModelFiles describe(const ModelShape& shape);
  /// A feature that Troupe lacks is refused by name. The tokenizer and end tokens of an `adapter` folder, if
  /// it has any, replace the model's.
  [[nodiscard]] static ModelFiles read(const std::filesystem::path& folder,
                                       const std::filesystem::path& adapter = {});
  /// The same, from texts that were read earlier. Messages name them as being in `folder`.
  [[nodiscard]] static ModelFiles parse(std::map<std::string, std::string> texts,
                                        const std::filesystem::path& folder);
  /// Each leaves out the tokenizer.
  [[nodiscard]] static ModelFiles read_config(const std::filesystem::path& folder);
  [[nodiscard]] static ModelFiles parse_config(const std::map<std::string, std::string>& texts,
                                               const std::filesystem::path& folder);

  [[nodiscard]] ModelSpec spec() const { return {shape, scores, adapter}; }
  [[nodiscard]] Layout layout() const { return model_layout(spec()); }
  void set_adapter(const AdapterSpec& given);
  /// The same transformer as a classifier with one label, which transformers reads at a sequence's last
  /// token.
  [[nodiscard]] ModelFiles with_score_head() const;

  /// The text of tokenizer.json, or nothing if there is none.
  [[nodiscard]] std::string tokenizer() const;
  /// Replaces every tokenizer file.
  void set_tokenizer(std::string json);
};

/// The largest tokenizer.json, or other text file of a model, that is read.
inline constexpr std::uint64_t most_model_text_bytes = std::uint64_t{128} << 20U;

/// Writes a new folder, one tensor at a time. It appears only when it is complete. With an adapter, the
/// folder is PEFT's, and has only the adapter's weights.
void save_model(const std::filesystem::path& folder, const ModelFiles& files, const ParameterSource& weights,
                Precision precision = Precision::Fp32);

/// Writes the same files into a folder that exists. The config comes last, since it makes the folder a model.
void write_model_files(const std::filesystem::path& folder, const ModelFiles& files,
                       const ParameterSource& weights, Precision precision);

}  // namespace troupe::train
