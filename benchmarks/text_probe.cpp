// Tokenizes texts and conversations for text_parity.py. It reads a JSON list of questions, and prints a list
// of the answers. Each question has a tokenizer's "files", by name, and any of these:
//
//   "texts"   a list of texts           -> "ids", a list for each
//   "tokens"  a list of lists of ids    -> "decoded", and "streamed", where the first id is decoded apart
//   "rows"    {"messages", "tools"}...  -> "chats", in the question's "format" and with its "system_prompt"

#include "chat/chat_model.hpp"
#include "chat/chat_text.hpp"
#include "chat/message_parser.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <exception>
#include <iostream>

namespace {

namespace train = troupe::train;
using nlohmann::json;

/// A row's lists are JSON in strings, so that their keys stay in order.
json encode_row(const train::ChatEncoder& encoder, const json& row) try {
  const train::Conversation messages = train::parse_messages(row.at("messages"));
  const train::Tools tools = train::parse_tools(row.value("tools", ""));
  const train::EncodedChat chat = encoder.encode(messages, tools);
  return {{"text", train::write_chat(encoder.style(), messages, tools, false).text},
          {"ids", chat.tokens},
          {"in_answer", chat.in_answer},
          {"prompt_ids", encoder.encode_prompt(messages, tools)},
          {"warnings", chat.warnings}};
} catch (const std::exception& error) {
  return {{"error", error.what()}};
}

void add_chats(const json& question, const train::Tokenizer& tokenizer, train::ModelFiles& model,
               json& answer) {
  const auto* name = std::ranges::find(train::chat_format_names, question.at("format").get<std::string>());
  if (name == train::chat_format_names.end()) throw std::invalid_argument{"there is no such format"};
  std::optional<std::string> system_prompt;
  if (question.contains("system_prompt")) system_prompt = question["system_prompt"].get<std::string>();
  const auto format = static_cast<train::ChatFormat>(name - train::chat_format_names.begin());
  const train::ChatEncoder encoder{tokenizer,
                                   train::adopt_chat_format(format, system_prompt, tokenizer, model)};
  answer["format"] = train::name_of(encoder.style().format);
  answer["saved_config"] = model.texts["tokenizer_config.json"];
  for (const json& row : question["rows"]) answer["chats"].push_back(encode_row(encoder, row));
}

json answer_to(const json& question) try {
  train::ModelFiles model{.texts = question.at("files").get<std::map<std::string, std::string>>()};
  const train::Tokenizer tokenizer{model.tokenizer(), "tokenizer.json"};
  json answer = json::object();
  for (const json& text : question.value("texts", json::array()))
    answer["ids"].push_back(tokenizer.encode(text.get<std::string>()));
  for (const json& list : question.value("tokens", json::array())) {
    const std::vector<std::int32_t> ids = list;
    const std::size_t cut = std::min<std::size_t>(ids.size(), 1);
    answer["decoded"].push_back(tokenizer.decode(ids));
    answer["streamed"].push_back(tokenizer.decode(std::span{ids}.first(cut)) +
                                 tokenizer.decode_continuation(std::span{ids}.subspan(cut)));
  }
  if (question.contains("rows")) add_chats(question, tokenizer, model, answer);
  return answer;
} catch (const std::exception& error) {
  return {{"error", error.what()}};
}

}  // namespace

int main() try {
  json answers = json::array();
  for (const json& question : json::parse(std::cin)) answers.push_back(answer_to(question));
  std::cout << answers;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
