#pragma once

#include <troupe/train/config.hpp>
#include <troupe/train/tokenizer.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace troupe::train {

struct GeneratorOptions {
  DeviceChoice device = DeviceChoice::Cpu;
  Precision precision = Precision::Fp32;
};

struct SamplingOptions {
  std::size_t max_tokens = 100;
  double temperature = 1;  ///< 0 always takes the likeliest token.
  std::uint64_t seed = 1;
  /// Optional. Called with each new token as soon as it is chosen.
  std::function<void(std::int32_t)> on_token;
  std::size_t top_k = 0;  ///< Draws among this many of the likeliest tokens; 0 for all.
  double top_p = 1;       ///< And then among the fewest of those that hold this share of their probability.
  /// Optional. As `on_token`, with the prompt's position in its batch first.
  std::function<void(std::size_t, std::int32_t)> on_prompt_token;
};

/// A Hugging Face model folder, loaded onto one device of this process. For one thread at a time.
class Generator {
 public:
  explicit Generator(const std::filesystem::path& folder, const GeneratorOptions& options = {});
  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;
  ~Generator();

  /// Nothing if the folder has no tokenizer.json.
  [[nodiscard]] const std::optional<Tokenizer>& tokenizer() const;
  [[nodiscard]] std::size_t weight_bytes() const;
  [[nodiscard]] std::string device_name() const;
  /// Whether the model's config.json names this token as the end of a text.
  [[nodiscard]] bool is_end_token(std::int32_t token) const;

  /// Returns the new tokens: `max_tokens` of them, or fewer if the last is an end token. Once the text
  /// outgrows the model's context, the model sees only its latest part. Throws InvalidArgument for a prompt
  /// that is empty, longer than the context or outside the vocabulary.
  std::vector<std::int32_t> generate(std::span<const std::int32_t> prompt,
                                     const SamplingOptions& options = {});

 private:
  struct Loaded;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace troupe::train
