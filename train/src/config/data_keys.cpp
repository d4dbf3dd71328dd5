// The keys of a config's `[data]` section, and the rules among them.

#include "config/config_file.hpp"
#include "config/config_rules.hpp"

#include <array>

namespace troupe::train {
namespace {

void set_tokenizer(Config& config, const Setting& setting) {
  config.data.tokenizer = setting.text() == "bytes" ? "bytes" : setting.path();
}

// clang-format off
constexpr auto data_key_table = std::to_array<ConfigKey>({
    {"data.train",                    [](Config& c, const Setting& s) { c.data.train = s.paths(); }},
    {"data.validation",               [](Config& c, const Setting& s) { c.data.validation = s.paths(); }},
    {"data.tokenizer",                set_tokenizer},
    {"data.sequence_length",          [](Config& c, const Setting& s) { c.data.sequence_length = s.count(); }},
    {"data.shuffle",                  [](Config& c, const Setting& s) { c.data.shuffle = s.flag(); }},
    {"data.text_column",              [](Config& c, const Setting& s) { c.data.text_column = s.text(); }},
    {"data.chat_format",              [](Config& c, const Setting& s) {
                                        c.data.chat_format = s.choice<ChatFormat>({"chatml", "llama3", "plain"}); }},
    {"data.system_prompt",            [](Config& c, const Setting& s) { c.data.system_prompt = s.any_text(); }},
    {"data.locality",                 [](Config& c, const Setting& s) { c.data.locality = s.flag(); }},
    {"data.packing",                  [](Config& c, const Setting& s) { c.data.packing = s.flag(); }},
});
// clang-format on

}  // namespace

std::span<const ConfigKey> data_keys() { return data_key_table; }

void check_data(const DataConfig& data) {
  if (data.system_prompt && !data.chat_format) {
    throw InvalidArgument{"data.system_prompt needs data.chat_format"};
  }
  if (data.chat_format && data.text_column != DataConfig{}.text_column) {
    throw InvalidArgument{
        "data.text_column cannot be given with data.chat_format, whose columns have fixed names"};
  }
}

}  // namespace troupe::train
