#include "chat/chat_model.hpp"

#include <troupe/datasets/text.hpp>

#include "files/json.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

constexpr const char* tokenizer_config_file = "tokenizer_config.json";
constexpr const char* template_file = "chat_template.jinja";

Json json_in(const ModelFiles& model, const std::string& file) {
  return model.texts.contains(file) ? JsonField::parse(model.texts.at(file), file) : Json::object();
}

std::string template_of(const ModelFiles& model) {
  if (model.texts.contains(template_file)) return model.texts.at(template_file);
  const Json found = json_in(model, tokenizer_config_file)["chat_template"];
  return found.is_string() ? found.get<std::string>() : "";
}

/// The first system turn that a ChatML template spells out in full, as SmolLM2's does.
std::string system_prompt_in(std::string_view jinja) {
  for (const std::string_view opening : {"<|im_start|>system\n", "<|im_start|>system\\n"}) {
    for (std::size_t at = jinja.find(opening); at != std::string_view::npos;) {
      const std::string_view rest = jinja.substr(at + opening.size());
      const std::string_view spelled = rest.substr(0, rest.find_first_of("+~{}\\"));
      const std::string_view content = spelled.substr(0, spelled.find("<|im_end|>"));
      if (content.size() < spelled.size() || spelled.size() == rest.size()) return std::string{content};
      // Any opening within what was spelled out runs into the same expression.
      at = jinja.find(opening, at + spelled.size() + 1);
    }
  }
  return "";
}

/// The tokenizer's own end token, or else the control character End of Transmission.
std::string plain_end(const Tokenizer& tokenizer, const ModelFiles& model) {
  Json named = json_in(model, tokenizer_config_file)["eos_token"];
  if (named.is_object()) named = Json(named["content"]);
  if (named.is_string() && tokenizer.added_token(named.get<std::string>())) return named.get<std::string>();
  return tokenizer.added_token("<|endoftext|>") ? "<|endoftext|>" : "\x04";
}

void add_end_token(ModelFiles& model, std::int32_t token) {
  if (std::ranges::count(model.end_tokens, token) == 0) model.end_tokens.push_back(token);
  for (const char* file : {"config.json", "generation_config.json"}) {
    if (!model.texts.contains(file)) continue;
    Json root = json_in(model, file);
    Json& ends = root["eos_token_id"];
    if (std::count(ends.begin(), ends.end(), token) != 0) continue;
    if (ends.is_null()) {
      ends = token;
    } else {
      if (!ends.is_array()) ends = Json::array({ends});
      ends.push_back(token);
    }
    model.texts[file] = root.dump(2) + "\n";
  }
}

void set_template(ModelFiles& model, const std::string& jinja) {
  Json root = json_in(model, tokenizer_config_file);
  root["chat_template"] = jinja;
  model.texts[tokenizer_config_file] = root.dump(2) + "\n";
  model.texts.erase(template_file);
}

}  // namespace

ChatStyle adopt_chat_format(ChatFormat format, const std::optional<std::string>& system_prompt,
                            const Tokenizer& tokenizer, ModelFiles& model) {
  const std::vector<std::string> special = special_tokens_of(format);
  for (const std::string& token : special) {
    if (tokenizer.added_token(token)) continue;
    throw InvalidArgument{fmt::format(
        R"(data.chat_format needs the token {}, which the tokenizer lacks; "plain" suits any tokenizer)",
        token)};
  }
  for (std::string_view rest = system_prompt ? *system_prompt : std::string_view{}; !rest.empty();) {
    const std::size_t length = datasets::utf8_length(rest);
    if (length == 0) throw InvalidArgument{"data.system_prompt is not UTF-8"};
    rest.remove_prefix(length);
  }
  const std::string own_template = template_of(model);
  ChatStyle style{.format = format,
                  .end = special.empty() ? plain_end(tokenizer, model) : special.back(),
                  .system_prompt = system_prompt.value_or("")};
  if (format == ChatFormat::Llama3) style.start = special.front();
  if (format == ChatFormat::Plain) style.start = tokenizer.decode(tokenizer.start_tokens());
  if (format == ChatFormat::ChatMl && !system_prompt) style.system_prompt = system_prompt_in(own_template);

  // A template of this format stays, since it may know more, such as how to call tools.
  const bool fits = !special.empty() && !system_prompt && own_template.find(style.end) != std::string::npos;
  if (!fits) set_template(model, style.jinja_template());
  add_end_token(model, ChatEncoder{tokenizer, style}.end_token());
  return style;
}

}  // namespace troupe::train
