#pragma once

#include <troupe/train/data_config.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// A training run's settings. Each field is the key of the same name in docs/training.md.
namespace troupe::train {

enum class Schedule : std::uint8_t { Cosine, Constant, Linear };
enum class Precision : std::uint8_t { Fp32, Bf16 };
enum class DeviceChoice : std::uint8_t { Cpu, Cuda, Auto };

/// `Llama` also stands for the families that follow its design, such as Qwen2.
enum class Architecture : std::uint8_t { Gpt2, Llama };

/// Llama's rotary positions, and how they were stretched for a longer context.
struct RotaryShape {
  enum class Scaling : std::uint8_t { None, Linear, Llama3, Yarn };

  double base = 10'000;
  Scaling scaling = Scaling::None;
  double factor = 1;
  std::size_t original_context = 0;
  /// Pairs that turn fewer times than this within the original context are slowed by the whole factor.
  double few_turns = 1;
  double many_turns = 32;  ///< Pairs that turn more often keep their speed.
  double magnitude = 1;    ///< Multiplies queries and keys.

  bool operator==(const RotaryShape&) const = default;
};

/// The shape of a language model.
struct ModelShape {
  std::size_t layers = 0;
  std::size_t heads = 0;
  std::size_t width = 0;
  std::size_t context = 0;
  std::size_t vocabulary = 0;
  /// Of the feed-forward layers. 0 stands for 4 * width, or in a Llama 8/3 * width in whole 32s.
  std::size_t inner_width = 0;
  double norm_epsilon = 1e-5;
  Architecture architecture = Architecture::Gpt2;

  // Only a Llama may change these.
  std::size_t kv_heads = 0;    ///< 0 stands for `heads`.
  std::size_t head_width = 0;  ///< 0 stands for width / heads.
  bool tied_head = true;       ///< Whether the token table also turns hidden states into logits.
  RotaryShape rotary;
  std::optional<std::size_t>
      padding_token;  ///< Its row of the token table learns nothing from being an input.
  /// A string literal such as "qwen2", with `Architecture::Llama`. Empty for GPT-2 and Llama themselves.
  std::string_view family;
  bool attention_bias = false;     ///< Llama and Qwen3.
  bool mlp_bias = false;           ///< Llama.
  std::size_t sliding_window = 0;  ///< Mistral and Qwen: the most tokens that one attends to; 0 for all.
  std::vector<std::size_t> full_attention_layers;  ///< Those that do not have the window.

  /// 0 if the layer has none.
  [[nodiscard]] std::size_t window_of(std::size_t layer) const {
    return std::ranges::count(full_attention_layers, layer) == 0 ? sliding_window : 0;
  }
  [[nodiscard]] bool is_llama() const { return architecture == Architecture::Llama; }
  [[nodiscard]] std::size_t feed_forward_width() const {
    if (inner_width != 0) return inner_width;
    return is_llama() ? (width + 11) / 12 * 32 : 4 * width;
  }
  [[nodiscard]] std::size_t key_value_heads() const { return kv_heads == 0 ? heads : kv_heads; }
  [[nodiscard]] std::size_t width_per_head() const { return head_width == 0 ? width / heads : head_width; }
  bool operator==(const ModelShape&) const = default;
};

struct ModelConfig {
  std::string
      from;  ///< A Hugging Face model folder or hub name, or empty for new weights of the shape below.
  ModelShape shape;
};

struct LoraConfig {
  std::size_t rank = 16;
  std::optional<double> alpha;       ///< Twice the rank unless given.
  std::vector<std::string> targets;  ///< Every linear layer of the blocks unless given.
  std::string from;                  ///< A PEFT adapter to go on from, in place of the above.
};

struct OptimizerConfig {
  /// The peak learning rate.
  double learning_rate = 3e-4;
  /// AdamW's decay rate for the mean of the gradients.
  double beta1 = 0.9;
  /// AdamW's decay rate for the mean of the squared gradients.
  double beta2 = 0.95;
  /// Added to the denominator of AdamW's update.
  double epsilon = 1e-8;
  /// AdamW's weight decay. It applies to matrices only.
  double weight_decay = 0.1;
  /// Gradients are scaled down to this global norm. Infinity turns clipping off.
  double clip_norm = 1.0;
  /// How the learning rate changes after the warm-up.
  Schedule schedule = Schedule::Cosine;
  /// The learning rate rises linearly for this many steps.
  std::uint64_t warmup_steps = 0;
  std::optional<double> final_learning_rate;  ///< A tenth of learning_rate unless given.
  /// The warm-up as a fraction of all steps, in place of `warmup_steps`.
  std::optional<double> warmup_share;
  /// The type in which AdamW's state is stored.
  Precision state = Precision::Fp32;
  /// Starts the decay one step later, as `transformers` does, so the last step's rate is above the final
  /// rate. A config file cannot set this.
  bool decays_after_peak = false;
};

struct RunConfig {
  /// The number of optimizer steps. Set either this or `epochs`.
  std::uint64_t steps = 0;
  /// The global batch: the sequences in one step, over all workers.
  std::size_t batch = 16;
  /// The most sequences in one pass of a worker, which accumulates gradients over its passes.
  std::optional<std::size_t> micro_batch;
  /// The number of workers. CPU workers divide their machine's cores.
  std::size_t workers = 1;
  /// What the workers shard: 0 nothing, 1 the optimizer state, 2 also the gradients, 3 also the weights.
  std::size_t zero_stage = 1;
  /// The type of the weights and activations that kernels use.
  Precision precision = Precision::Fp32;
  /// Where the workers compute. `Auto` picks CUDA if every worker can have a GPU, and otherwise the CPU.
  DeviceChoice device = DeviceChoice::Cpu;
  /// Seeds new weights and the shuffle.
  std::uint64_t seed = 1;
  /// The folder for the run's checkpoints, metrics and final model.
  std::string output;
  std::optional<std::uint64_t> checkpoint_every;  ///< Only after the last step unless given.
  /// How many of the newest checkpoints to keep.
  std::size_t keep_checkpoints = 3;
  std::optional<double> epochs;  ///< In place of `steps`, which is then 0.
  /// How many times the run restarts by itself after losing a worker or node.
  std::size_t max_restarts = 3;
  /// Activation checkpointing: keeps only the activations between layers, and recomputes the rest in the
  /// backward pass.
  bool recompute = false;
  std::vector<double> tensor_split;  ///< If it is given, it settles the number of workers.
  /// Keeps the optimizer state in host memory.
  bool offload = false;
  /// How many workers divide each layer. It must divide `workers`.
  std::size_t tensor_parallel = 1;
  std::optional<std::uint64_t> validate_every;  ///< Only after the last step unless given.
  /// Also keeps the checkpoint with the lowest validation loss, and makes the final model from it.
  bool keep_best = false;
  /// The type in which the workers exchange gradients.
  Precision reduce_precision = Precision::Fp32;
  /// The type of the final model's weights.
  Precision export_precision = Precision::Fp32;
};

struct Config {
  ModelConfig model;
  DataConfig data;
  OptimizerConfig optimizer;
  RunConfig run;
  std::optional<LoraConfig> lora;
};

/// What DPO and GRPO start from, which are TRL's defaults.
[[nodiscard]] inline Config post_training_defaults(std::size_t batch) {
  return {.optimizer = {.learning_rate = 1e-6,
                        .beta2 = 0.999,
                        .weight_decay = 0,
                        .schedule = Schedule::Linear,
                        .final_learning_rate = 0,
                        .decays_after_peak = true},
          .run = {.batch = batch, .epochs = 3}};
}

/// Reads a TOML config and applies `overrides`, each "section.key=value". Paths come back absolute.
/// Throws InvalidArgument, naming the key, for one that is unknown, missing or of the wrong type.
[[nodiscard]] Config read_config(const std::filesystem::path& file,
                                 const std::vector<std::string>& overrides = {});

/// The rate of one step, from 1, in a run of `steps`.
[[nodiscard]] double learning_rate_at(const OptimizerConfig& optimizer, std::uint64_t step,
                                      std::uint64_t steps);

}  // namespace troupe::train
