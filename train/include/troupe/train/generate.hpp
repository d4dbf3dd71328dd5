#pragma once

#include <troupe/train/config.hpp>
#include <troupe/train/hub.hpp>
#include <troupe/train/inference.hpp>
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

namespace troupe {
class Context;
}

namespace troupe::train {

enum class SplitMode : std::uint8_t {
  Layer,  ///< Each device holds whole blocks. The first also holds the embeddings and the head.
  Row,    ///< Each device holds some rows of every matrix, some heads of the cache, and all the vectors.
};

struct GeneratorOptions {
  DeviceChoice device = DeviceChoice::Cpu;
  Precision precision = Precision::Fp32;
  /// Proportions for device actors: entry i is GPU i, or on the CPU one more worker. An entry that gets no
  /// weights, such as a 0, has no actor. All zeros, or no entries, divides by free memory.
  std::vector<double> tensor_split;
  SplitMode split_mode = SplitMode::Layer;
  std::size_t most_prompts = 16;  ///< That run together. The others of a batch wait for their places.
  HubOptions hub;                 ///< For a model that is downloaded.
  /// The most tokens in one pass, as in `InferenceOptions`.
  std::optional<std::size_t> pass_tokens;
  /// The size of the key-value cache in tokens, rounded up to pages of 16. If it is not set, the cache grows
  /// as the calls need. 0 is refused with InvalidArgument.
  std::optional<std::size_t> cache_tokens;
};

struct SamplingOptions {
  std::size_t max_tokens = 100;
  double temperature = 1;  ///< 0 always takes the likeliest token.
  /// Seeds the sampling. 0 is an ordinary seed, and does not ask for a random one. Prompt i of a batch uses
  /// `seed` + i.
  std::uint64_t seed = 1;
  /// Optional. Called with each new token as soon as it is chosen.
  std::function<void(std::int32_t)> on_token;
  std::size_t top_k = 0;  ///< Draws among this many of the likeliest tokens; 0 for all.
  double top_p = 1;       ///< And then among the fewest of those that hold this share of their probability.
  /// Optional. As `on_token`, with the prompt's position in its batch first.
  std::function<void(std::size_t, std::int32_t)> on_prompt_token;
};

/// A Hugging Face model or PEFT adapter, from a folder or by its hub name, ready to continue prompts.
/// For one thread at a time.
class Generator {
 public:
  using Batch = std::vector<std::vector<std::int32_t>>;

  /// Loads it onto one device of this process. A `tensor_split` is refused.
  explicit Generator(const std::filesystem::path& folder, const GeneratorOptions& options = {});
  /// Spreads it over device actors, whose nodes must see the folder. Needs `train::add_to`, and must not
  /// outlive the Runtime. Once an actor is lost, every call throws.
  Generator(const Context& context, const std::filesystem::path& folder,
            const GeneratorOptions& options = {});
  /// The same two for a model that has been found.
  explicit Generator(const InferenceModel& model, const GeneratorOptions& options = {});
  Generator(const Context& context, const InferenceModel& model, const GeneratorOptions& options = {});
  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;
  ~Generator();

  /// Nothing if the folder has no tokenizer.json.
  [[nodiscard]] const std::optional<Tokenizer>& tokenizer() const;
  [[nodiscard]] std::size_t weight_bytes() const;
  /// One number for each entry of the split.
  [[nodiscard]] const std::vector<std::size_t>& weight_bytes_by_entry() const;
  /// The bytes of key-value cache that one token takes, for each entry of the split.
  [[nodiscard]] const std::vector<std::size_t>& cache_bytes_per_token() const;
  [[nodiscard]] std::string device_name() const;
  /// Whether the model's generation_config.json, or else its config.json, names this token as the end of a
  /// text.
  [[nodiscard]] bool is_end_token(std::int32_t token) const;

  /// Returns the new tokens: `max_tokens` of them, or fewer if the last is an end token. Once the text
  /// outgrows the model's context, the model sees only its latest part. Throws InvalidArgument for a prompt
  /// that is empty, longer than the context or outside the vocabulary.
  std::vector<std::int32_t> generate(std::span<const std::int32_t> prompt,
                                     const SamplingOptions& options = {});

  /// The same for each of several prompts. Prompt i gets what it would get alone with the seed plus i.
  Batch generate_batch(const Batch& prompts, const SamplingOptions& options = {});

  using OnProgress = std::function<void(std::size_t request, const Completion& added)>;
  /// Runs requests that each have their own settings, to their ends. Throws if one is refused or fails.
  std::vector<Completion> complete(std::vector<GenerationRequest> requests,
                                   const OnProgress& on_progress = {});

  /// For each prompt, the logits of the token after it.
  [[nodiscard]] std::vector<std::vector<float>> next_logits(const Batch& prompts);

 private:
  struct Loaded;
  class InProcess;
  class OnActors;

  std::unique_ptr<Loaded> loaded_;
};

}  // namespace troupe::train
