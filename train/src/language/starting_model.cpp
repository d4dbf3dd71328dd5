#include "language/starting_model.hpp"

#include "checkpoint/checkpoint_files.hpp"
#include "config/config_rules.hpp"
#include "files/adapter.hpp"
#include "files/fingerprints.hpp"
#include "files/paths.hpp"
#include "trainer/run_folder.hpp"

#include <fmt/ranges.h>

namespace troupe::train {
namespace {

void tell(const RunOptions& options, const std::string& sentence) {
  if (options.on_notice) options.on_notice(sentence);
}

/// The newest checkpoint's files, if the run is resumed and `folder` no longer exists.
std::optional<ModelFiles> saved_in_place_of(const std::string& key, const std::string& folder,
                                            const Config& config, const RunOptions& options) {
  if (!options.resume || config.run.output.empty() || is_hub_name(folder) || path_exists(folder))
    return std::nullopt;
  const Checkpoints checkpoints = RunFolder{config.run.output}.checkpoints();
  const std::optional<std::uint64_t> step = checkpoints.newest();
  if (!step) return std::nullopt;
  tell(options, fmt::format("{}, {}, is gone, so the checkpoint's copy of its config and tokenizer is used",
                            key, folder));
  return ModelFiles::parse(checkpoints.record_of(*step).model_texts, checkpoints.path_of(*step));
}

void add_lora(StartingModel& model, const Config& config, const LoraConfig& lora, const RunOptions& options) {
  if (!model.source.adapter.empty()) {
    throw InvalidArgument{
        "model.from is an adapter. To train it further, give its base model as model.from and itself as "
        "lora.from"};
  }
  const ModelShape& shape = model.files.shape;
  AdapterSpec adapter;
  if (lora.from.empty()) {
    adapter = new_adapter(lora, shape);
  } else if (const auto saved = saved_in_place_of("lora.from", lora.from, config, options);
             saved && saved->adapter) {
    adapter = *saved->adapter;
  } else {
    model.lora_from = full_path(find_model(lora.from, options.hub));
    adapter = read_adapter(model.lora_from, shape);
    if (adapter.dropout != 0)
      tell(options, fmt::format("lora.from has a lora_dropout of {}, but Troupe trains without dropout",
                                adapter.dropout));
  }
  adapter.base_model = is_hub_name(config.model.from)
                           ? config.model.from
                           : (model.source.folder.empty() ? "" : normal_path(model.source.folder).string());
  model.files.set_adapter(adapter);
}

void require_same_adapter(const ModelFiles& now, const ModelFiles& saved, const std::string& path) {
  if (now.adapter.has_value() != saved.adapter.has_value()) {
    throw InvalidArgument{fmt::format("{} was trained {} LoRA, and this config is {} it", path,
                                      saved.adapter ? "with" : "without",
                                      saved.adapter ? "without" : "with")};
  }
  if (!now.adapter || !saved.adapter) return;
  const AdapterSpec& wanted = *now.adapter;
  const AdapterSpec& trained = *saved.adapter;
  const auto refuse = [&](std::string_view key, const auto& given, const auto& before) {
    throw InvalidArgument{fmt::format("lora.{} is {}, but {} was trained with {}", key, given, path, before)};
  };
  if (wanted.rank != trained.rank) refuse("rank", wanted.rank, trained.rank);
  if (wanted.scale() != trained.scale()) refuse("alpha", wanted.alpha, trained.alpha);
  for (const std::string& module : adaptable_modules(now.shape)) {
    if (wanted.adapts(module) != trained.adapts(module)) refuse("targets", wanted.targets, trained.targets);
  }
}

/// For what the tensors' shapes do not show.
void require_same_model(const ModelFiles& now, const ModelFiles& saved, const std::string& path) {
  if (now.shape.heads != saved.shape.heads) {
    throw InvalidArgument{fmt::format("model.heads is {}, but {} was trained with {}", now.shape.heads, path,
                                      saved.shape.heads)};
  }
  if (now.shape == saved.shape) return;
  throw InvalidArgument{fmt::format(
      "{} is of a model with another {}; its manifest.json holds that config.json", path,
      now.shape.rotary != saved.shape.rotary ? "rotary base or scaling"
                                             : "family, context, window, norm epsilon or number of heads")};
}

}  // namespace

StartingModel StartingModel::find(const Config& config, const RunOptions& options) {
  // First without the model, so that a wrong setting is refused before a download.
  check_config(config, {.context = INT32_MAX});
  const std::string& from = config.model.from;
  StartingModel model;
  if (from.empty()) {
    check_shape(config.model.shape);
    model.files = ModelFiles::describe(config.model.shape);
  } else if (auto saved =
                 config.lora ? std::nullopt : saved_in_place_of("model.from", from, config, options)) {
    model.files = std::move(*saved);
    model.source.folder = full_path(from);
  } else {
    model.source = ModelSource::locate(from, options.hub);
    model.files = model.source.files();
  }
  check_config(config, model.files.shape);
  check_tensor_parallel(config.run, model.files.shape);
  if (model.files.scores)
    throw InvalidArgument{
        "model.from is a reward model or classifier, which scores text and predicts no tokens"};
  if (config.lora) {
    add_lora(model, config, *config.lora, options);
  } else if (!model.source.adapter.empty()) {
    tell(options,
         "model.from is an adapter, so it is merged into its base model, and every weight is trained. "
         "To train only the adapter, give it as lora.from");
  }
  return model;
}

void StartingModel::check_weights() const {
  if (!source.folder.empty()) static_cast<void>(source.weights());
  if (!lora_from.empty()) static_cast<void>(open_adapter_weights(lora_from, files.spec()));
}

void StartingModel::require_same_as(const RunRecord& saved, const std::string& path) const {
  const ModelFiles before = ModelFiles::parse(saved.model_texts, path);
  require_same_adapter(files, before, path);
  CheckpointReader{path}.require_layout(trained_part(files.layout()));
  require_same_model(ModelFiles::parse(files.texts, source.folder), before, path);
}

std::string StartingModel::base_fingerprint() const { return fingerprint_of_weights(source, files.shape); }

}  // namespace troupe::train
