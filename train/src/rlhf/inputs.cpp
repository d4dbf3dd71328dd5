#include "rlhf/inputs.hpp"

#include <troupe/datasets/files.hpp>

#include "chat/chat_model.hpp"
#include "checkpoint/sha256.hpp"
#include "config/config_rules.hpp"
#include "data/corpus.hpp"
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

std::string digest_text(Sha256& hash) {
  const HexDigest digest = hash.finish();
  return {digest.begin(), digest.end()};
}

}  // namespace

ChatModel ChatModel::made_by(Phase phase, const Config& config) {
  const std::filesystem::path folder = RunFolder{folder_of(config, phase)}.model();
  return in_chat_format({folder}, ModelFiles::read(folder), "", config.data);
}

ChatModel ChatModel::fine_tuned(const Config& config, const HubOptions& hub) {
  const RunFolder run{folder_of(config, Phase::Sft)};
  if (exists(run.model() / "config.json")) return made_by(Phase::Sft, config);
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
  constexpr std::size_t piece_bytes = std::size_t{4} << 20U;
  Sha256 hash;
  for (const std::string& name :
       datasets::list_files(source.adapter.empty() ? std::vector{source.folder}
                                                   : std::vector{source.folder, source.adapter})) {
    if (!name.ends_with(".safetensors")) continue;
    const datasets::InputFile file{name};
    for (std::uint64_t at = 0; at < file.size(); at += piece_bytes) {
      const std::string piece = file.read_some(at, piece_bytes);
      hash.add(std::as_bytes(std::span{piece}));
    }
  }
  return digest_text(hash);
}

void require_same_tokens(const ModelFiles& policy, const ModelFiles& reward) {
  if (reward.tokenizer() != policy.tokenizer()) {
    throw InvalidArgument{
        "the reward model's tokenizer.json differs from the policy's; reward.from must have the same"};
  }
  if (reward.shape.vocabulary < policy.shape.vocabulary) {
    throw InvalidArgument{
        fmt::format("the reward model has a vocabulary of {}; reward.from must have at least the policy's {}",
                    reward.shape.vocabulary, policy.shape.vocabulary)};
  }
}

std::string fingerprint_of(std::span<const Sequence> rows) {
  Sha256 hash;
  for (const Sequence& row : rows) {
    hash.add(std::as_bytes(std::span{&row.first, 1}));
    hash.add(std::as_bytes(std::span{row.tokens}));
  }
  return digest_text(hash);
}

}  // namespace troupe::train::rlhf
