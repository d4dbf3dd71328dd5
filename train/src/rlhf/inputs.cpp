#include "rlhf/inputs.hpp"

#include <troupe/datasets/files.hpp>

#include "chat/chat_model.hpp"
#include "config/config_rules.hpp"
#include "data/corpus.hpp"
#include "files/fingerprints.hpp"
#include "files/paths.hpp"
#include "system/crypto.hpp"
#include "trainer/run_folder.hpp"

#include <fmt/core.h>

namespace troupe::train::rlhf {
namespace {

ChatModel in_chat_format(const ModelSource& source, ModelFiles files, const std::string& tokenizer_choice,
                         const DataConfig& data) {
  const std::string name = settle_tokenizer(tokenizer_choice, files);
  const Tokenizer tokenizer{files.tokenizer(), name};
  const ChatStyle style =
      adopt_chat_format(data.chat_format.value_or(ChatFormat::Plain), data.system_prompt, tokenizer, files);
  return {source, std::move(files), {tokenizer, style}};
}

ChatModel named_model(const std::string& name, const DataConfig& data, const HubOptions& hub) {
  const ModelSource source = ModelSource::locate(name, hub);
  return in_chat_format(source, source.files(), data.tokenizer, data);
}

}  // namespace

ChatModel ChatModel::made_by(Phase phase, const Config& config) {
  const std::filesystem::path folder = RunFolder{folder_of(config, phase)}.model();
  return in_chat_format({folder}, ModelFiles::read(folder), "", config.data);
}

ChatModel ChatModel::fine_tuned(const Config& config, const HubOptions& hub) {
  const RunFolder run{folder_of(config, Phase::Sft)};
  if (path_exists(run.model() / "config.json")) return made_by(Phase::Sft, config);
  const Checkpoints checkpoints = run.checkpoints();
  if (const std::optional<std::uint64_t> step = checkpoints.newest()) {
    const std::filesystem::path folder = checkpoints.path_of(*step);
    return in_chat_format({folder}, ModelFiles::parse(checkpoints.record_of(*step).model_texts, folder), "",
                          config.data);
  }
  const std::string& from = config.model.from;
  if (!from.empty()) return named_model(from, config.data, hub);
  check_shape(config.model.shape);
  return in_chat_format({run.model()}, ModelFiles::describe(config.model.shape), config.data.tokenizer,
                        config.data);
}

ChatModel ChatModel::reward_base(const Config& config, const HubOptions& hub) {
  if (config.reward_from.empty()) return fine_tuned(config, hub);
  return named_model(config.reward_from, config.data, hub);
}

std::size_t ChatModel::sequence_length(const Config& config) const {
  const std::size_t length = config.data.sequence_length.value_or(files.shape.context);
  if (length <= files.shape.context) return length;
  throw InvalidArgument{fmt::format("data.sequence_length is {}; it must be at most {}, the context of {}",
                                    length, files.shape.context, source.folder)};
}

std::string ChatModel::fingerprint() const {
  std::vector<std::string> files_of_weights = datasets::list_files(
      source.adapter.empty() ? std::vector{source.folder} : std::vector{source.folder, source.adapter});
  std::erase_if(files_of_weights, [](const std::string& name) { return !name.ends_with(".safetensors"); });
  return fingerprint_of_files(files_of_weights);
}

void require_same_tokens(const ModelFiles& policy, const ModelFiles& reward, std::string_view key) {
  if (reward.tokenizer() != policy.tokenizer()) {
    throw InvalidArgument{fmt::format(
        "the reward model's tokenizer.json differs from the policy's; {} must have the same", key)};
  }
  if (reward.shape.vocabulary < policy.shape.vocabulary) {
    throw InvalidArgument{
        fmt::format("the reward model has a vocabulary of {}; {} must have at least the policy's {}",
                    reward.shape.vocabulary, key, policy.shape.vocabulary)};
  }
}

std::string fingerprint_of(std::span<const Sequence> rows) {
  troupe::detail::Sha256 hash;
  for (const Sequence& row : rows) {
    hash.add(std::as_bytes(std::span{&row.first, 1}));
    hash.add(std::as_bytes(std::span{row.tokens}));
  }
  return hash.finish_text();
}

}  // namespace troupe::train::rlhf
