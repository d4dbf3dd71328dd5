#pragma once

#include <troupe/train/config.hpp>

#include <string_view>

namespace troupe::train {

// These limits keep every size far from overflowing. Memory runs out well before them.
inline constexpr std::uint64_t most_elements_a_side = std::uint64_t{1} << 24U;
inline constexpr std::uint64_t most_lora_rank = 4096;
inline constexpr std::uint64_t most_layers = 10'000;
inline constexpr std::uint64_t most_workers = 4096;

/// What a shape's fields are called where it came from.
struct ShapeNames {
  std::string_view layers = "model.layers";
  std::string_view heads = "model.heads";
  std::string_view width = "model.width";
  std::string_view context = "model.context";
  std::string_view vocabulary = "model.vocabulary";
  std::string_view kv_heads = "model.kv_heads";
  std::string_view rotary_base = "model.rope_theta";
};

/// Each throws InvalidArgument, naming the key and what would work, for a value that cannot be trained with.
void check_shape(const ModelShape& shape, const ShapeNames& names = {});
void check_data(const DataConfig& data);
/// `shape` is the config's own, or that of `model.from`.
void check_config(const Config& config, const ModelShape& shape);
void check_tensor_parallel(const RunConfig& run, const ModelShape& shape);

/// How many more steps of `batch` cover `epochs` passes over `sequences`, of which `taken` are done.
[[nodiscard]] std::uint64_t steps_for_epochs(double epochs, std::uint64_t sequences, std::uint64_t batch,
                                             std::uint64_t taken = 0);

/// The number of workers: from `run.tensor_split` if that is given, and otherwise `run.workers`.
[[nodiscard]] std::size_t count_workers(const RunConfig& run);

/// Throws InvalidArgument unless `run.workers` counts the split's entries, with or without its zeros.
void require_workers_of_split(const RunConfig& run);

}  // namespace troupe::train
