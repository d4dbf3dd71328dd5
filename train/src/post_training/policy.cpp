#include "post_training/policy.hpp"

#include <troupe/datasets/files.hpp>

#include "chat/chat_model.hpp"
#include "data/corpus.hpp"
#include "data/examples.hpp"
#include "files/fingerprints.hpp"
#include "post_training/completion_log.hpp"
#include "rlhf/sequence_calls.hpp"

#include <fmt/core.h>

namespace troupe::train {
namespace {

/// Without `run.micro_batch`, a pass holds about this many tokens, or one item if that is longer.
constexpr std::size_t usual_cpu_pass_tokens = 2048;
constexpr std::size_t usual_gpu_pass_tokens = 8192;

Tokenizer tokenizer_for(const DataConfig& data, ModelFiles& files) {
  const std::string name = settle_tokenizer(data.tokenizer, files);
  return {files.tokenizer(), name};
}

StartingModel model_to_tune(const Config& config, const RunOptions& options) {
  if (config.model.from.empty()) throw InvalidArgument{"model.from is missing; it names the model to tune"};
  if (!config.run.tensor_split.empty()) throw InvalidArgument{"run.tensor_split is for troupe train alone"};
  return StartingModel::find(config, options);
}

}  // namespace

Policy::Policy(const Config& config, const RunOptions& options)
    : config_{config},
      start_{model_to_tune(config, options)},
      tokenizer_{tokenizer_for(config.data, start_.files)} {
  start_.check_weights();
  const DataConfig& data = config.data;
  if (!data.chat_format && !data.system_prompt && !has_chat_template(start_.files)) return;
  chat_.emplace(tokenizer_, adopt_chat_format(data.chat_format.value_or(ChatFormat::Auto), data.system_prompt,
                                              tokenizer_, start_.files));
}

std::string Policy::describe_format() const {
  if (chat_)
    return fmt::format(R"(The rows are put in the chat format "{}")", name_of(chat_->style().format));
  return "The model has no chat template, so it continues each prompt's text as it is. To use a chat format, "
         "set "
         "data.chat_format";
}

std::optional<std::int32_t> Policy::end_token() const {
  if (chat_) return chat_->end_token();
  return start_.files.end_tokens.empty() ? std::nullopt : std::optional{start_.files.end_tokens.front()};
}

std::string Policy::bare_text(const Conversation& prompt) const {
  if (prompt.size() == 1 && prompt.front().role == "user") return prompt.front().content;
  throw InvalidData{
      config_.model.from +
      R"( has no chat template for a conversation; set data.chat_format, for which "plain" suits any model)"};
}

std::vector<std::int32_t> Policy::encode_prompt(const Conversation& prompt,
                                                std::set<std::string>& warnings) const {
  if (prompt.empty()) throw InvalidData{"the prompt has no message"};
  for (const Message& message : prompt) {
    for (const std::string& key : message.unused_keys)
      warnings.insert(fmt::format(R"(the key "{:.80}" of some messages is not shown to the model)", key));
    if (tokenizer_.drop_warning(message.content))
      warnings.insert("some prompts have characters that the tokenizer has no token for, and leaves out");
  }
  std::vector<std::int32_t> tokens =
      chat_ ? chat_->encode_prompt(prompt) : tokenizer_.encode_prompt(bare_text(prompt));
  if (tokens.empty()) throw InvalidData{"the prompt is empty"};
  require_in_vocabulary(tokens, start_.files.shape.vocabulary);
  return tokens;
}

std::vector<std::int32_t> Policy::encode_answered(Conversation prompt, const Message& answer,
                                                  std::set<std::string>& warnings) const {
  if (tokenizer_.drop_warning(answer.content))
    warnings.insert("some answers have characters that the tokenizer has no token for, and leaves out");
  std::vector<std::int32_t> tokens;
  if (chat_) {
    prompt.push_back(answer);
    EncodedChat encoded = chat_->encode(prompt);
    warnings.merge(encoded.warnings);
    tokens = std::move(encoded.tokens);
  } else {
    tokens = tokenizer_.encode_prompt(bare_text(prompt) + answer.content);
    if (const auto end = end_token(); end && (tokens.empty() || tokens.back() != end)) tokens.push_back(*end);
  }
  require_in_vocabulary(tokens, start_.files.shape.vocabulary);
  return tokens;
}

ModelPlan Policy::plan_for(const Trainer& trainer, const ModelFiles& files, const ModelSource& source,
                           std::size_t longest, std::size_t sequences_per_item) {
  ModelPlan plan = trainer.plan_for(files, source);
  plan.sequences_per_item = sequences_per_item;
  plan.shares_prefixes = true;
  plan.longest = longest;
  plan.packed_length = longest;
  const std::size_t usual_tokens = plan.on_gpu ? usual_gpu_pass_tokens : usual_cpu_pass_tokens;
  if (!plan.run.micro_batch)
    plan.run.micro_batch =
        std::max<std::size_t>(usual_tokens / std::max<std::size_t>(sequences_per_item * longest, 1), 1);
  return plan;
}

std::vector<ModelPlan> Policy::plans(const Trainer& trainer, std::size_t longest,
                                     std::size_t sequences_per_item, bool needs_reference) const {
  std::vector<ModelPlan> models{plan_for(trainer, start_.files, start_.source, longest, sequences_per_item)};
  models[0].lora_from = start_.lora_from;
  models[0].checkpoints = trainer.folder().checkpoints().folder();
  models[0].switches_adapter = needs_reference && is_own_reference();
  if (needs_reference && !is_own_reference()) {
    ModelSource source = start_.source;
    if (!start_.lora_from.empty()) source.adapter = start_.lora_from;
    models.push_back(
        plan_for(trainer, ModelFiles::read_config(source.folder), source, longest, sequences_per_item));
  }
  return models;
}

rlhf::RowOrder Policy::row_order(std::size_t held_out) const {
  return {config_.data.shuffle, config_.run.seed, config_.run.batch, held_out,
          "To start afresh, choose another run.output"};
}

rlhf::RowAlgorithm::Fingerprints Policy::fingerprints(std::string_view algorithm, std::string rows) const {
  const ModelSource first{start_.source.folder,
                          start_.lora_from.empty() ? start_.source.adapter : start_.lora_from};
  return {{"the algorithm", std::string{algorithm}},
          {"the model that it starts from", fingerprint_of_weights(first, start_.files.shape)},
          {"the text of data.train, or how it is encoded,", std::move(rows)}};
}

rlhf::TokenValues reference_log_probabilities(const Policy& policy, std::span<const ModelGroup> groups,
                                              const std::vector<rlhf::Sequence>& sequences) {
  return policy.is_own_reference() ? rlhf::evaluate_sequences(groups[0], sequences, AdapterUse::Off)
                                   : rlhf::evaluate_sequences(groups[1], sequences);
}

std::vector<std::string> data_files(const Config& config, std::string_view key,
                                    const std::vector<std::string>& entries) try {
  std::vector<std::string> files = datasets::list_files(entries);
  const RunFolder folder{config.run.output};
  std::erase_if(files, [&](const std::string& file) {
    return folder.owns(file) || grpo::is_completion_log(folder.path(), file);
  });
  if (files.empty() && !entries.empty()) throw InvalidArgument{"it names only files that this run writes"};
  return files;
} catch (const Error& error) {
  Error{error.code(), fmt::format("{}: {}", key, error.what())}.raise();
}

}  // namespace troupe::train
