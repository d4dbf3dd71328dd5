#include "data/row_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace troupe::train {
namespace {

/// The label of a token that has no loss, as PyTorch and transformers have it.
constexpr std::int32_t ignored_label = -100;

/// The columns that tell a row's form, in order of precedence. The last two are only half of a form, and
/// lead to an error that names the other half.
constexpr auto main_columns =
    std::to_array<const char*>({"messages", "completion", "conversations", "conversation", "output",
                                "input_ids", "prompt", "instruction"});

/// A column that `data.columns` names comes before any other.
std::string main_column_of(const TextRows& rows, std::size_t row) {
  for (const char* column : main_columns) {
    if (rows.renamed.contains(column)) return column;
  }
  for (const char* column : main_columns) {
    if (rows.at(column, row)) return column;
  }
  return "";
}

bool is_blank_field(const TextField& field) { return !field || field->empty() || *field == "[]"; }

}  // namespace

RowKind kind_of_columns(const std::vector<std::string>& names) {
  const TextRows table{.names = names};
  if (table.has("messages") || table.has("conversations") || table.has("conversation") ||
      (table.has("prompt") && table.has("completion")) ||
      (table.has("output") && (table.has("instruction") || table.has("input")))) {
    return RowKind::Conversations;
  }
  return table.has("input_ids") ? RowKind::TokenIds : RowKind::Text;
}

std::set<std::string> unknown_columns(const TextRows& rows) {
  std::set<std::string> unknown;
  for (const std::string& name : rows.names) {
    if (std::ranges::none_of(rows.columns,
                             [&](const auto& column) { return rows.is_source_of(column.first, name); }))
      unknown.insert(name);
  }
  return unknown;
}

RowReader::RowReader(const TextRows& rows, std::size_t row)
    : rows_{rows}, row_{row}, main_column_{main_column_of(rows, row)} {}

const TextField& RowReader::take(const std::string& column) {
  taken_.insert(column);
  return rows_.at(column, row_);
}

Conversation RowReader::alpaca_turns() {
  std::string question = take("instruction").value_or("");
  const std::string input = take("input").value_or("");
  if (!question.empty() && !input.empty()) question += "\n\n";
  question += input;
  if (question.empty()) throw InvalidData{R"("instruction" is missing or empty)"};
  Conversation conversation = parse_history(take("history"));
  conversation.push_back({"user", question});
  conversation.push_back(parse_answer(take("output"), "output", conversation));
  return conversation;
}

Conversation RowReader::turns() {
  if (main_column_.empty()) {
    throw InvalidData{
        R"(it has neither "messages" nor "prompt" and "completion", nor the columns of another form; )"
        "data.columns can name its own"};
  }
  if (main_column_ == "output" || main_column_ == "instruction") return alpaca_turns();
  if (main_column_ == "completion" || main_column_ == "prompt") {
    Conversation conversation = parse_prompt(take("prompt"));
    conversation.push_back(parse_answer(take("completion"), "completion", conversation));
    return conversation;
  }
  // Well-known datasets repeat the first message as "prompt", so only a second answer is in doubt.
  if (!rows_.renamed.contains(main_column_) && rows_.at("completion", row_))
    throw InvalidData{R"(it has both "messages" and "completion"; keep one, or name one in data.columns)"};
  const TextField& messages = take(main_column_);
  if (!messages) throw InvalidData{fmt::format(R"("{}" is missing or empty)", main_column_)};
  return parse_conversation(*messages, main_column_);
}

Conversation RowReader::conversation() {
  Conversation conversation = turns();
  const Message system{"system", take("system").value_or("")};
  if (system.content.empty() || conversation.front() == system) return conversation;
  if (conversation.front().role == "system")
    throw InvalidData{R"(its "system" differs from its first message; keep one)"};
  conversation.insert(conversation.begin(), system);
  return conversation;
}

Tools RowReader::tools() { return parse_tools(take("tools")); }

std::vector<std::int32_t> RowReader::take_per_token(const std::string& column, std::size_t length) {
  const TextField& field = take(column);
  if (!field) return {};
  std::vector<std::int32_t> values = parse_integers(*field, column);
  if (values.size() != length) {
    throw InvalidData{
        fmt::format(R"("{}" has {} entries, but "input_ids" has {})", column, values.size(), length)};
  }
  return values;
}

std::vector<bool> RowReader::take_mask(const std::string& column, std::size_t length) {
  const std::vector<std::int32_t> values = take_per_token(column, length);
  std::vector<bool> mask(length, true);
  for (std::size_t at = 0; at < values.size(); ++at) {
    if (values[at] != 0 && values[at] != 1)
      throw InvalidData{
          fmt::format(R"(entry {} of "{}" is {}; it must be 0 or 1)", at + 1, column, values[at])};
    mask[at] = values[at] == 1;
  }
  return mask;
}

EncodedChat RowReader::token_ids() {
  const std::vector<std::int32_t> ids = parse_integers(take("input_ids").value_or(""), "input_ids");
  if (ids.empty()) throw InvalidData{R"("input_ids" is missing or empty)"};
  const std::vector<std::int32_t> labels = take_per_token("labels", ids.size());
  const std::vector<bool> attended = take_mask("attention_mask", ids.size());
  const std::vector<bool> in_completion = take_mask("completion_mask", ids.size());
  const std::vector<bool> in_answer = take_mask("assistant_masks", ids.size());
  EncodedChat chat;
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (!attended[at]) continue;  // Padding.
    const std::int32_t label = labels.empty() ? ids[at] : labels[at];
    if (label != ids[at] && label != ignored_label) {
      throw InvalidData{
          fmt::format(R"(entry {} of "labels" is {}; it must be -100, or {} as in "input_ids", unshifted)",
                      at + 1, label, ids[at])};
    }
    chat.tokens.push_back(ids[at]);
    chat.in_answer.push_back((label != ignored_label || labels.empty()) && in_completion[at] &&
                             in_answer[at]);
  }
  return chat;
}

void RowReader::add_unread_columns(std::set<std::string>& names) const {
  for (const auto& [column, fields] : rows_.columns) {
    if (is_blank_field(fields[row_]) || taken_.contains(column)) continue;
    for (const std::string& name : rows_.names) {
      if (rows_.is_source_of(column, name)) names.insert(name);
    }
  }
}

}  // namespace troupe::train
