#include "post_training/grpo_prompts.hpp"

#include "batch/prompt_rows.hpp"
#include "data/text_rows.hpp"
#include "files/json.hpp"
#include "system/crypto.hpp"

#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <fmt/format.h>

#include <sstream>

namespace troupe::train::grpo {
namespace {

/// The built-in rewards read the key "answer", whatever the file calls that column.
std::string with_answer(const std::string& row, const TextField& answer) {
  Json object = Json::parse(row);
  if (!object["answer"].is_structured()) object["answer"] = answer ? Json(*answer) : Json{};
  return object.dump();
}

}  // namespace

void PromptReader::add_row(const TextField& messages, const TextField& prompt, std::string row) {
  if (prompt && messages)
    warnings_.insert(R"(some rows have both "prompt" and "messages"; their "prompt" is used)");
  const Conversation conversation = prompt || !messages ? parse_prompt(prompt) : parse_messages(*messages);
  if (!conversation.empty() && conversation.back().is_answer())
    throw InvalidData{"the prompt ends with the assistant's message, which is what the model is to write"};
  std::vector<std::int32_t> tokens = policy_.encode_prompt(conversation, warnings_);
  rewards_.check_row(row);
  if (tokens.size() + config_.max_completion_tokens > length_) {
    ++too_long_;
  } else {
    prompts_.push_back({std::move(tokens), conversation.back().content, std::move(row)});
  }
}

void PromptReader::read_file(const Context& context, const std::string& file) {
  const DataConfig& data = config_.training.data;
  const TextRows naming{.renamed = data.columns};
  std::vector<std::string> text_columns{"prompt"};
  if (rewards_.has_built_in()) text_columns.emplace_back("answer");
  const datasets::Dataset rows = read_prompt_files(context, {file}, {}, data.columns, text_columns)
                                     .with({.map_locality = data.locality});
  std::size_t number = 0;
  for (const datasets::Batch& batch : rows.batches()) {
    const std::vector<TextField> messages = column_text(*batch, naming, "messages");
    const std::vector<TextField> prompts = column_text(*batch, naming, "prompt");
    const std::vector<TextField> answers = column_text(*batch, naming, "answer");
    std::istringstream lines{datasets::to_json_lines(batch)};
    std::string line;
    for (std::size_t row = 0; std::getline(lines, line); ++row) {
      ++number;
      try {
        add_row(messages[row], prompts[row],
                rewards_.has_built_in() ? with_answer(line, answers[row]) : line);
      } catch (const InvalidData& error) {
        throw InvalidData{fmt::format("{}, row {}: {} (the columns are: {})", file, number, error.what(),
                                      fmt::join(batch->schema()->field_names(), ", "))};
      }
    }
  }
  if (number == 0) throw InvalidData{file + " has no rows"};
}

std::vector<Prompt> PromptReader::read(const Context& context, std::string_view key,
                                       const std::vector<std::string>& entries, const Trainer& trainer) {
  for (const std::string& file : data_files(config_.training, key, entries)) read_file(context, file);
  for (const std::string& warning : std::exchange(warnings_, {}))
    trainer.notify(fmt::format("{}: {}", key, warning));
  if (const std::size_t too_long = std::exchange(too_long_, 0); too_long != 0) {
    const std::string fault = fmt::format(
        "{}: {} of {} prompts leave no room for a grpo.max_completion_tokens of {} within {} tokens", key,
        too_long, too_long + prompts_.size(), config_.max_completion_tokens, length_);
    if (prompts_.empty()) throw InvalidArgument{fault};
    trainer.notify(fault + ", so they are left out");
  }
  return std::exchange(prompts_, {});
}

std::string fingerprint_of(std::span<const Prompt> prompts) {
  troupe::detail::Sha256 hash;
  for (const Prompt& prompt : prompts) {
    hash.add(std::as_bytes(std::span{prompt.tokens}));
    hash.add(std::as_bytes(std::span{prompt.row}));
  }
  return hash.finish_text();
}

}  // namespace troupe::train::grpo
