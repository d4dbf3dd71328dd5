#pragma once

// What `troupe merge` and `troupe eval` do.

#include <troupe/train/config.hpp>
#include <troupe/train/hub.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace troupe {
class Context;
}

namespace troupe::train {

struct MergeOptions {
  std::string base;  ///< A folder or hub name, in place of the base model that the adapter names.
  Precision precision = Precision::Fp32;
  HubOptions hub;
};

/// Adds a PEFT adapter, given as a folder or a hub name, to its base model's weights, and writes the result
/// as a model folder. The destination must be absent or empty, and appears only when it is complete.
void merge_adapter(const std::string& adapter, const std::filesystem::path& destination,
                   const MergeOptions& options = {});

struct EvaluationOptions {
  DataConfig data;  ///< Its `train` names the files, and its `validation` is empty.
  DeviceChoice device = DeviceChoice::Cpu;
  Precision precision = Precision::Fp32;
  std::size_t workers = 1;
  std::size_t micro_batch = 1;  ///< The sequences that a worker takes at once.
  std::function<void(const std::string&)> on_notice;
  HubOptions hub;
};

struct Evaluation {
  double loss = 0;  ///< The mean cross-entropy of a token, as a run's `validation_loss`.
  double perplexity = 0;
  std::uint64_t tokens = 0;  ///< That had a loss.
  std::uint64_t sequences = 0;
};

/// Gives `data` the values of `assignments`, each "data.key=value" as for `read_config`.
void set_data_keys(DataConfig& data, const std::vector<std::string>& assignments);

/// `model` is a model folder, a PEFT adapter, or the hub name of either. Needs `train::add_to`.
[[nodiscard]] Evaluation evaluate(const Context& context, const std::string& model,
                                  const EvaluationOptions& options);

}  // namespace troupe::train
