#include "trainer/corpus.hpp"

#include <troupe/datasets/text.hpp>
#include <troupe/train/tokenizer.hpp>

#include "registration.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace troupe::train {
namespace {

datasets::Block tokenize_block(const datasets::Block& text, const std::string& json,
                               const std::string& name) {
  // Parsing a tokenizer takes longer than using it on a block, and a worker runs one task at a time.
  static std::string parsed_json;
  static std::optional<Tokenizer> tokenizer;
  if (!tokenizer || json != parsed_json) {
    tokenizer = Tokenizer{json, name};
    parsed_json = json;
  }
  return datasets::token_block(tokenizer->encode(datasets::text_of(text)));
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

/// Gives `model` the tokenizer that the config asks for, and returns what messages call it.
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

}  // namespace

void add_tokenizing(Registry& code) { code.add<tokenize_block>("troupe.train.tokenize"); }

void require_added(const Context& context) {
  if (!context.has<tokenize_block>()) {
    throw Unregistered{
        "this program trains, so it must call troupe::train::add_to(code) before serve_if_worker"};
  }
}

Corpus::Corpus(const Context& context, const DataConfig& data, ModelFiles& model)
    : context_{context},
      train_{for_key("data.train", [&] { return datasets::list_files(data.train); })},
      validation_{for_key("data.validation", [&] { return datasets::list_files(data.validation); })},
      sequence_length_{data.sequence_length.value_or(model.shape.context)},
      options_{
          .vocabulary = model.shape.vocabulary, .locality = data.locality, .text_column = data.text_column} {
  if (data.locality.value_or(false) && !context.locality()) {
    throw InvalidArgument{"data.locality is true, but this cluster has locality turned off"};
  }
  const bool any_text = !std::ranges::all_of(train_, datasets::is_token_file) ||
                        !std::ranges::all_of(validation_, datasets::is_token_file);
  // Token files need no tokenizer, but one that is named says what their ids mean, and is saved with the
  // model.
  if (!any_text && (data.tokenizer.empty() || data.tokenizer == "bytes")) return;
  const std::string name = for_key("data.tokenizer", [&] { return settle_tokenizer(data.tokenizer, model); });
  for_key("data.tokenizer", [&] { return Tokenizer{model.tokenizer(), name}; });
  options_.tokenize = [&context, name, json = context.put(model.tokenizer())](
                          const CallOptions& options, const Future<datasets::Block>& text) {
    return context.call<tokenize_block>(options, text, json, name);
  };
}

datasets::Tokens Corpus::read(std::string_view key, const std::vector<std::string>& files,
                              const std::vector<NodeId>& consumers) const {
  datasets::TokenOptions options = options_;
  options.consumers = consumers;
  datasets::Tokens tokens = for_key(key, [&] { return datasets::read_tokens(context_, files, options); });
  if (!files.empty() && tokens.size() <= sequence_length_) {
    throw InvalidData{
        fmt::format("{}: there are {} tokens in {}{}, and a data.sequence_length of {} needs at least {}",
                    key, tokens.size(), files[0], files.size() > 1 ? " and the other files" : "",
                    sequence_length_, sequence_length_ + 1)};
  }
  return tokens;
}

datasets::Tokens Corpus::read_train(const std::vector<NodeId>& consumers) const {
  return read("data.train", train_, consumers);
}

datasets::Tokens Corpus::read_validation(const std::vector<NodeId>& consumers) const {
  return read("data.validation", validation_, consumers);
}

}  // namespace troupe::train
