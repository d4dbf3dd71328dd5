#include "data/corpus.hpp"

#include <troupe/datasets/text.hpp>
#include <troupe/train/tokenizer.hpp>

#include "chat/chat_model.hpp"
#include "registration.hpp"
#include "tokenizer/cached.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

datasets::Block tokenize_block(const datasets::Block& text, const std::string& json,
                               const std::string& name) {
  return datasets::token_block(cached_tokenizer(json, name).encode(datasets::text_of(text)));
}

/// Runs `action`, and puts a config key in front of what it throws.
template <class Action>
auto for_key(std::string_view key, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    Error{error.code(), fmt::format("{}: {}", key, error.what())}.raise();
  }
}

std::vector<std::string> data_files(const std::vector<std::string>& entries, const RunFolder& output) {
  std::vector<std::string> files = datasets::list_files(entries);
  std::erase_if(files, [&](const std::string& file) { return output.owns(file); });
  if (files.empty() && !entries.empty())
    throw NotFound{"there is no file but those that a run writes in " + output.path().string()};
  return files;
}

}  // namespace

std::string settle_tokenizer(const std::string& asked, ModelFiles& model) {
  if (asked.empty() && !model.tokenizer().empty()) return "the model's tokenizer.json";
  if (asked.empty() && model.texts.contains("vocab.json")) {
    throw InvalidArgument{
        "the model has a vocab.json but no tokenizer.json; name a tokenizer.json, or \"bytes\""};
  }
  const bool bytes = asked.empty() || asked == "bytes";
  model.set_tokenizer(bytes ? Tokenizer::bytes_json() : datasets::read_text(asked, most_model_text_bytes));
  return bytes ? "the byte tokenizer" : asked;
}

void add_tokenizing(Registry& code) {
  code.add<tokenize_block>("troupe.train.tokenize");
  add_example_tasks(code);
}

void require_added(const Context& context) {
  if (!context.has<tokenize_block>()) {
    throw Unregistered{
        "this program trains, so it must call troupe::train::add_to(code) before serve_if_worker"};
  }
}

Corpus::Corpus(const Context& context, const DataConfig& data, ModelFiles& model, const RunFolder& output,
               std::function<void(const std::string&)> notify)
    : context_{context},
      notify_{std::move(notify)},
      train_{for_key("data.train", [&] { return data_files(data.train, output); })},
      validation_{for_key("data.validation", [&] { return data_files(data.validation, output); })},
      sequence_length_{data.sequence_length.value_or(model.shape.context)},
      options_{
          .vocabulary = model.shape.vocabulary, .locality = data.locality, .text_column = data.text_column} {
  if (data.locality.value_or(false) && !context.locality()) {
    throw InvalidArgument{"data.locality is true, but this cluster has locality turned off"};
  }
  const bool any_text = data.chat_format || !std::ranges::all_of(train_, datasets::is_token_file) ||
                        !std::ranges::all_of(validation_, datasets::is_token_file);
  // Token files need no tokenizer, but one that is named says what their ids mean, and is saved with the
  // model.
  if (!any_text && (data.tokenizer.empty() || data.tokenizer == "bytes")) return;
  const std::string name = for_key("data.tokenizer", [&] { return settle_tokenizer(data.tokenizer, model); });
  const Tokenizer tokenizer = for_key("data.tokenizer", [&] { return Tokenizer{model.tokenizer(), name}; });
  const Future<std::string> json = context.put(model.tokenizer());
  options_.tokenize = [&context, name, json](const CallOptions& options,
                                             const Future<datasets::Block>& text) {
    return context.call<tokenize_block>(options, text, json, name);
  };
  if (!data.chat_format) return;
  const ChatStyle style = adopt_chat_format(*data.chat_format, data.system_prompt, tokenizer, model);
  chat_ = {.recipe = {style, name, model.shape.vocabulary, sequence_length_},
           .tokenizer_json = json,
           .locality = data.locality};
}

datasets::Tokens Corpus::read_text(const std::vector<std::string>& files,
                                   const std::vector<NodeId>& consumers) const {
  datasets::TokenOptions options = options_;
  options.consumers = consumers;
  datasets::Tokens tokens = datasets::read_tokens(context_, files, options);
  if (tokens.size() <= sequence_length_) {
    throw InvalidData{fmt::format(
        "there are {} tokens in {}{}, and a data.sequence_length of {} needs at least {}", tokens.size(),
        files[0], files.size() > 1 ? " and the other files" : "", sequence_length_, sequence_length_ + 1)};
  }
  return tokens;
}

Examples Corpus::read_conversations(ExampleOptions options, const std::vector<std::string>& files,
                                    const std::vector<NodeId>& consumers) const {
  options.consumers = consumers;
  Examples examples = read_examples(context_, files, options);
  if (examples.counts.rows == 0) {
    throw InvalidData{
        fmt::format("none of the {} rows has an answer that begins within a data.sequence_length of {}",
                    examples.counts.dropped, sequence_length_)};
  }
  return examples;
}

Samples Corpus::read(std::string_view key, const std::vector<std::string>& files,
                     const std::vector<NodeId>& consumers) const {
  if (files.empty()) return {};
  return for_key(key, [&]() -> Samples {
    if (chat_) return {.examples = read_conversations(*chat_, files, consumers)};
    return {.text = read_text(files, consumers)};
  });
}

Samples Corpus::read_train(const std::vector<NodeId>& consumers) const {
  return read("data.train", train_, consumers);
}

Samples Corpus::read_validation(const std::vector<NodeId>& consumers) const {
  return read("data.validation", validation_, consumers);
}

}  // namespace troupe::train
