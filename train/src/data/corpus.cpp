#include "data/corpus.hpp"

#include <troupe/datasets/text.hpp>
#include <troupe/train/tokenizer.hpp>

#include "chat/chat_model.hpp"
#include "data/row_reader.hpp"
#include "registration.hpp"
#include "tokenizer/cached.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe::train {
namespace {

datasets::Block tokenize_block(const datasets::Block& text, const std::string& json, const std::string& name,
                               bool continues) {
  return datasets::token_block(
      cached_tokenizer(json, name).encode(datasets::text_of(text), {.continues = continues}));
}

std::optional<std::string> find_dropped_text(const datasets::Block& text, const std::string& json,
                                             const std::string& name) {
  return cached_tokenizer(json, name).drop_warning(datasets::text_of(text));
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

/// The config says what the rows are, or else the columns of the first training file do.
RowKind kind_of_rows(const DataConfig& data, const std::vector<std::string>& files) {
  if (data.chat_format || data.system_prompt) return RowKind::Conversations;
  if (!data.columns.empty())
    return data.columns.contains("input_ids") ? RowKind::TokenIds : RowKind::Conversations;
  if (files.empty() || data.text_column != DataConfig{}.text_column) return RowKind::Text;
  const std::vector<std::string> columns = datasets::first_columns(files[0]);
  return std::ranges::count(columns, data.text_column) != 0 ? RowKind::Text : kind_of_columns(columns);
}

std::optional<datasets::TokenType> token_type_of(const DataConfig& data) {
  if (!data.token_type) return std::nullopt;
  return data.token_type == TokenType::Uint32 ? datasets::TokenType::Uint32 : datasets::TokenType::Uint16;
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
  code.add<tokenize_block>("troupe.train.tokenize").add<find_dropped_text>("troupe.train.find_dropped_text");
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
      options_{.vocabulary = model.shape.vocabulary,
               .locality = data.locality,
               .text_column = data.text_column,
               .token_type = token_type_of(data)} {
  if (data.locality.value_or(false) && !context.locality()) {
    throw InvalidArgument{"data.locality is true, but this cluster has locality turned off"};
  }
  std::vector<std::string> files = train_;
  files.insert(files.end(), validation_.begin(), validation_.end());
  const auto holds_ids = [](const std::string& file) {
    return datasets::format_of(file) == datasets::Format::Tokens;
  };
  if (data.token_type && std::ranges::none_of(files, holds_ids))
    throw InvalidArgument{"data.token_type is given, but no file of the data is a .bin file of token ids"};
  const RowKind kind = for_key("data.train", [&] { return kind_of_rows(data, train_); });
  if (kind != RowKind::Text) {
    chat_ = {
        .recipe = {.vocabulary = model.shape.vocabulary, .most_inputs = sequence_length_, .has_style = false},
        .locality = data.locality,
        .renamed = data.columns};
  }

  // Token ids need no tokenizer, but one that is named says what they mean, and is saved with the model.
  const bool only_ids = kind == RowKind::TokenIds ||
                        (kind == RowKind::Text && std::ranges::all_of(files, datasets::is_token_file));
  if (only_ids && (data.tokenizer.empty() || data.tokenizer == "bytes")) {
    if (chat_) chat_->tokenizer_json = context.put(std::string{});
    return;
  }
  tokenizer_name_ = for_key("data.tokenizer", [&] { return settle_tokenizer(data.tokenizer, model); });
  const Tokenizer tokenizer =
      for_key("data.tokenizer", [&] { return Tokenizer{model.tokenizer(), tokenizer_name_}; });
  tokenizer_json_ = context.put(model.tokenizer());
  tokenizer_may_drop_ = tokenizer.may_drop();
  if (chat_) chat_->tokenizer_json = *tokenizer_json_;
  if (kind != RowKind::Conversations) return;
  chat_->recipe.style = settle_chat_format(data, tokenizer, model);
  chat_->recipe.tokenizer_name = tokenizer_name_;
  chat_->recipe.has_style = true;
}

ChatStyle Corpus::settle_chat_format(const DataConfig& data, const Tokenizer& tokenizer,
                                     ModelFiles& model) const {
  const ChatFormat asked = data.chat_format.value_or(ChatFormat::Auto);
  const std::optional<ChatFormat> own = own_chat_format(tokenizer, model);
  ChatStyle style = adopt_chat_format(asked, data.system_prompt, tokenizer, model);
  if (!notify_) return style;
  if (asked == ChatFormat::Auto) {
    notify_(fmt::format(R"(The rows are conversations, and the model's chat template has the format "{}")",
                        name_of(style.format)));
  } else if (own && own != asked) {
    notify_(fmt::format(R"(data.chat_format is "{}", although the model's chat template has the format "{}")",
                        name_of(asked), name_of(*own)));
  }
  return style;
}

void Corpus::report(std::string_view key, const RowWarnings& warnings) const {
  const auto say = [&](const std::string& sentence) {
    const auto [said, is_new] = reported_.insert(fmt::format("{}: {}", key, sentence));
    if (is_new && notify_) notify_(*said);
  };
  if (const std::set<std::string>& columns = warnings.unused_columns; !columns.empty()) {
    say(fmt::format(R"(the column{} "{}" {} not trained on)", columns.size() == 1 ? "" : "s",
                    fmt::join(columns, R"(", ")"), columns.size() == 1 ? "is" : "are"));
  }
  for (const auto& [sentence, place] : warnings.sentences)
    say(fmt::format("{} (first in {})", sentence, place));
  if (warnings.drop_warning && !std::exchange(reported_drop_, true)) say(*warnings.drop_warning);
}

datasets::Tokens Corpus::read_text(std::string_view key, const std::vector<std::string>& files,
                                   const std::vector<NodeId>& consumers) const {
  datasets::TokenOptions options = options_;
  options.consumers = consumers;
  std::vector<Future<std::optional<std::string>>> drop_warnings;
  const auto tokenize = [&](bool continues, const CallOptions& where, const Future<datasets::Block>& text) {
    if (tokenizer_may_drop_ && !reported_drop_)
      drop_warnings.push_back(
          context_.call<find_dropped_text>(where, text, *tokenizer_json_, tokenizer_name_));
    return context_.call<tokenize_block>(where, text, *tokenizer_json_, tokenizer_name_, continues);
  };
  if (tokenizer_json_) {
    options.tokenize = std::bind_front(tokenize, false);
    options.tokenize_continuation = std::bind_front(tokenize, true);
  }
  datasets::Tokens tokens = datasets::read_tokens(context_, files, options);

  RowWarnings warnings;
  for (const Future<std::optional<std::string>>& warning : drop_warnings) {
    if (!warnings.drop_warning) warnings.drop_warning = warning.get();
  }
  if (kind_of_columns(datasets::first_columns(files[0])) == RowKind::Conversations) {
    warnings.add(
        fmt::format(R"(only the column "{}" is trained on, as running text; set data.chat_format to )"
                    "train on the conversations beside it",
                    options_.text_column),
        files[0]);
  }
  report(key, warnings);
  if (tokens.size() <= sequence_length_) {
    throw InvalidData{fmt::format(
        "there are {} tokens in {}{}, and a data.sequence_length of {} needs at least {}", tokens.size(),
        files[0], files.size() > 1 ? " and the other files" : "", sequence_length_, sequence_length_ + 1)};
  }
  return tokens;
}

Examples Corpus::read_conversations(std::string_view key, ExampleOptions options,
                                    const std::vector<std::string>& files,
                                    const std::vector<NodeId>& consumers) const {
  options.consumers = consumers;
  Examples examples = read_examples(context_, files, options);
  report(key, examples.counts.warnings);
  if (examples.counts.rows + examples.counts.dropped == 0)
    throw InvalidData{"no row has a token with a loss"};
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
    if (chat_) return {.examples = read_conversations(key, *chat_, files, consumers)};
    return {.text = read_text(key, files, consumers)};
  });
}

Samples Corpus::read_train(const std::vector<NodeId>& consumers) const {
  return read("data.train", train_, consumers);
}

Samples Corpus::read_validation(const std::vector<NodeId>& consumers) const {
  return read("data.validation", validation_, consumers);
}

}  // namespace troupe::train
