// The keys of a config's `[data]` section, and the rules among them.

#include "chat/chat_style.hpp"
#include "config/config_file.hpp"
#include "config/config_rules.hpp"
#include "data/column_names.hpp"

#include <algorithm>
#include <array>

namespace troupe::train {
namespace {

void set_tokenizer(Config& config, const Setting& setting) {
  config.data.tokenizer = setting.text() == "bytes" ? "bytes" : setting.path();
}

void set_chat_format(Config& config, const Setting& setting) {
  const auto* name = std::ranges::find(chat_format_names, setting.text_or_empty());
  if (name == chat_format_names.end())
    setting.refuse(fmt::format(R"("{}")", fmt::join(chat_format_names, R"(" or ")")));
  config.data.chat_format = static_cast<ChatFormat>(name - chat_format_names.begin());
}

void set_column_names(Config& config, const Setting& setting) {
  constexpr std::string_view wanted = R"(a table of names in quotes, such as {prompt = "question"})";
  const toml::table* table = setting.node != nullptr ? setting.node->as_table() : nullptr;
  if (table == nullptr) setting.refuse(wanted);
  for (const auto& [column, name] : *table) {
    if (!name.is_string()) setting.refuse(wanted);
    config.data.columns[std::string{column.str()}] = name.ref<std::string>();
  }
}

void check_column_names(const ColumnNames& columns) {
  for (const auto& [column, name] : columns) {
    if (std::ranges::count(example_columns, column) + std::ranges::count(post_training_columns, column) ==
        0) {
      throw InvalidArgument{fmt::format(
          R"(data.columns has the key {:.80}; a key is one of {}, {}, and its value is the file's name for that, )"
          R"(as in {{prompt = "question"}})",
          column, fmt::join(example_columns, ", "), fmt::join(post_training_columns, ", "))};
    }
    if (name.empty()) throw InvalidArgument{fmt::format("data.columns gives {} an empty name", column)};
  }
}

// clang-format off
constexpr auto data_key_table = std::to_array<ConfigKey>({
    {"data.train",                    [](Config& c, const Setting& s) { c.data.train = s.paths(); }},
    {"data.validation",               [](Config& c, const Setting& s) { c.data.validation = s.paths(); }},
    {"data.tokenizer",                set_tokenizer},
    {"data.sequence_length",          [](Config& c, const Setting& s) { c.data.sequence_length = s.count(); }},
    {"data.shuffle",                  [](Config& c, const Setting& s) { c.data.shuffle = s.flag(); }},
    {"data.text_column",              [](Config& c, const Setting& s) { c.data.text_column = s.text(); }},
    {"data.chat_format",              set_chat_format},
    {"data.system_prompt",            [](Config& c, const Setting& s) { c.data.system_prompt = s.any_text(); }},
    {"data.locality",                 [](Config& c, const Setting& s) { c.data.locality = s.flag(); }},
    {"data.packing",                  [](Config& c, const Setting& s) { c.data.packing = s.flag(); }},
    {"data.token_type",               [](Config& c, const Setting& s) {
                                        c.data.token_type = s.choice<TokenType>({"uint16", "uint32"}); }},
    {"data.columns",                  set_column_names},
});
// clang-format on

}  // namespace

std::span<const ConfigKey> data_keys() { return data_key_table; }

void check_data(const DataConfig& data) {
  check_column_names(data.columns);
  const bool has_conversations = data.chat_format || !data.columns.empty();
  if (data.system_prompt && !has_conversations) {
    throw InvalidArgument{
        R"(data.system_prompt needs data.chat_format; set that to "auto" for the model's own format)"};
  }
  if (has_conversations && data.text_column != DataConfig{}.text_column) {
    throw InvalidArgument{
        "data.text_column cannot be given with data.chat_format or data.columns; it is for running text, and "
        "data.columns names the columns of conversations"};
  }
}

}  // namespace troupe::train
