#include "chat/chat_model.hpp"

#include "chat/known_templates.hpp"
#include "chat/saved_template.hpp"
#include "files/json.hpp"
#include "tokenizer/unicode.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe::train {
namespace {

constexpr const char* tokenizer_config_file = "tokenizer_config.json";
constexpr const char* template_file = "chat_template.jinja";

Json json_in(const ModelFiles& model, const std::string& file) {
  return model.texts.contains(file) ? JsonField::parse(model.texts.at(file), file) : Json::object();
}

/// The token that a key such as "eos_token" names. It is empty if there is none.
std::string named_token(const ModelFiles& model, const char* key) {
  for (const char* file : {tokenizer_config_file, "special_tokens_map.json"}) {
    Json named = json_in(model, file)[key];
    if (named.is_object()) named = Json(named["content"]);
    if (named.is_string()) return named.get<std::string>();
  }
  return "";
}

/// Where a tokenizer_config.json holds the template that transformers uses by default. `chat_template` is
/// either that template, or a list of named ones. The place is added if it is missing.
Json& default_template_in(Json& config) {
  Json& templates = config["chat_template"];
  if (!templates.is_array()) return templates;
  for (Json& entry : templates) {
    if (entry.contains("name") && entry["name"] == "default") return entry["template"];
  }
  templates.push_back({{"name", "default"}});
  return templates.back()["template"];
}

ModelTemplate template_of(const ModelFiles& model) {
  ModelTemplate own{.bos_token = named_token(model, "bos_token"),
                    .eos_token = named_token(model, "eos_token")};
  Json config = json_in(model, tokenizer_config_file);
  if (model.texts.contains(template_file)) {
    own.jinja = model.texts.at(template_file);
    own.file = template_file;
  } else if (const Json& found = default_template_in(config); found.is_string()) {
    own.jinja = found.get<std::string>();
    own.file = tokenizer_config_file;
  }
  return own;
}

void set_template(ModelFiles& model, const std::string& jinja) {
  Json config = json_in(model, tokenizer_config_file);
  default_template_in(config) = jinja;
  model.texts[tokenizer_config_file] = config.dump(2) + "\n";
  model.texts.erase(template_file);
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

[[noreturn]] void refuse_unknown_template(const ModelTemplate& own) {
  if (own.jinja.empty()) {
    throw InvalidArgument{
        R"(the model has no chat template to take the chat format from; set data.chat_format, for which "plain" )"
        "suits any model"};
  }
  std::vector<std::string_view> names{chat_format_names.begin(), chat_format_names.end()};
  std::erase(names, name_of(ChatFormat::Auto));
  throw InvalidArgument{fmt::format(
      R"(the chat template in the model's {}, which writes {}, has no format that Troupe knows; set )"
      R"(data.chat_format to one of "{}", or give rows of "input_ids" that apply_chat_template has made)",
      own.file, template_excerpt(own), fmt::join(names, R"(", ")"))};
}

void require_tokens_of(ChatFormat format, const Tokenizer& tokenizer) {
  for (const std::string& token : special_tokens_of(format)) {
    if (tokenizer.added_token(token)) continue;
    throw InvalidArgument{fmt::format(
        R"(data.chat_format needs the token {} for "{}", which the tokenizer lacks; "plain" suits any tokenizer)",
        token, name_of(format))};
  }
}

}  // namespace

bool has_chat_template(const ModelFiles& model) { return !template_of(model).jinja.empty(); }

std::optional<ChatFormat> own_chat_format(const Tokenizer& tokenizer, const ModelFiles& model) {
  const std::optional<ChatStyle> style = recognize_template(template_of(model), tokenizer);
  return style ? std::optional{style->format} : std::nullopt;
}

ChatStyle adopt_chat_format(ChatFormat format, const std::optional<std::string>& system_prompt,
                            const Tokenizer& tokenizer, ModelFiles& model) {
  if (system_prompt && find_invalid_utf8(*system_prompt) != std::string::npos)
    throw InvalidArgument{"data.system_prompt is not UTF-8"};
  const ModelTemplate own = template_of(model);
  const std::optional<ChatStyle> found = recognize_template(own, tokenizer);
  if (format == ChatFormat::Auto && !found) refuse_unknown_template(own);
  require_tokens_of(format == ChatFormat::Auto ? found->format : format, tokenizer);

  // Llama 3 and plain, when they are asked for by name, take no system prompt from a template.
  const bool follows_template =
      format == ChatFormat::Auto ||
      (found && found->format == format && format != ChatFormat::Llama3 && format != ChatFormat::Plain);
  if (format == ChatFormat::Llama31 && !follows_template) {
    throw InvalidArgument{
        R"(data.chat_format "llama3.1" takes its wording from the model's own Llama 3.1 chat template, and this )"
        R"(model has none; "llama3" needs none)"};
  }
  ChatStyle style = follows_template ? *found : style_with_wording(format, own, tokenizer);
  if (system_prompt) style.system_prompt = *system_prompt;
  const std::int32_t end_token = ChatEncoder{tokenizer, style}.end_token();

  // A template that builds on ChatML or Llama 3 stays too, since it may know more, such as how to call tools.
  const bool extends_format = (format == ChatFormat::ChatMl || format == ChatFormat::Llama3) &&
                              own.jinja.find(style.end) != std::string::npos;
  if (system_prompt || !(follows_template || extends_format)) {
    set_template(model, style.format == ChatFormat::Llama31
                            ? with_system_prompt(own.jinja, style.system_prompt)
                            : style.jinja_template());
  }
  add_end_token(model, end_token);
  return style;
}

}  // namespace troupe::train
