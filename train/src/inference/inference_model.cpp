#include "chat/chat_model.hpp"
#include "chat/message_parser.hpp"
#include "files/adapter.hpp"
#include "files/paths.hpp"
#include "inference/engine_plan.hpp"
#include "inference/stacked_adapters.hpp"
#include "tokenizer/unicode.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe::train {
namespace {

/// The chat formats' messages name the keys of a training config, which inference does not have.
std::string without_config_keys(std::string message) {
  for (const auto& [key, name] :
       {std::pair<std::string_view, std::string_view>{"data.chat_format", "--chat-format"},
        {"data.system_prompt", "the system prompt"},
        {R"(, or give rows of "input_ids" that apply_chat_template has made)", ""}}) {
    for (std::size_t at = message.find(key); at != std::string::npos; at = message.find(key, at))
      message.replace(at, key.size(), name);
  }
  return message;
}

void find_chat_format(detail::InferenceFiles& found, const InferenceModelOptions& options) {
  try {
    const std::optional<Tokenizer>& tokenizer = found.rules.tokenizer;
    if (!tokenizer) throw InvalidArgument{found.name + " has no tokenizer.json, so it cannot take messages"};
    ModelFiles edited = found.files;
    found.chat.emplace(*tokenizer, adopt_chat_format(options.chat_format.value_or(ChatFormat::Auto),
                                                     options.system_prompt, *tokenizer, edited));
  } catch (const Error& error) {
    found.why_no_chat = without_config_keys(error.what());
    if (options.chat_format || options.system_prompt) throw InvalidArgument{found.why_no_chat};
  }
}

void find_adapters(detail::InferenceFiles& found, const InferenceModelOptions& options) {
  if (options.adapters.empty()) return;
  if (!found.source.adapter.empty())
    throw InvalidArgument{found.name + " is itself an adapter; load adapters beside its base model"};
  std::vector<std::string> folders;
  for (const auto& [name, place] : options.adapters) {
    if (name.empty()) throw InvalidArgument{"the adapter " + place + " has an empty name"};
    const std::filesystem::path folder = full_path(find_model(place, options.hub));
    if (!path_exists(folder / adapter_config_file)) refuse_as_no_adapter(place);
    found.adapters[name] = folders.emplace_back(folder);
  }
  static_cast<void>(StackedAdapters{folders, found.files.shape});
}

GenerationRequest request_for_answer(const ChatEncoder& chat, const Conversation& conversation,
                                     GenerationRequest settings) {
  settings.prompt = chat.encode_prompt(conversation);
  settings.stop_tokens.push_back(chat.end_token());
  settings.trim_leading_space = chat.style().has_space_before_answer();
  return settings;
}

}  // namespace

ChatFormat chat_format_named(std::string_view name) {
  const auto* found = std::ranges::find(chat_format_names, name);
  if (found == chat_format_names.end()) {
    throw InvalidArgument{fmt::format(R"(there is no chat format "{:.80}"; the formats are {})", name,
                                      fmt::join(chat_format_names, ", "))};
  }
  return static_cast<ChatFormat>(found - chat_format_names.begin());
}

InferenceModel::InferenceModel(const std::string& name, const InferenceModelOptions& options) {
  const auto found = std::make_shared<detail::InferenceFiles>();
  found->name = name;
  found->options = options;
  found->source = ModelSource::locate(name, options.hub);
  found->files = found->source.files();
  if (found->files.scores)
    throw InvalidArgument{name + " is a reward model or classifier, which scores text and writes none"};
  find_adapters(*found, options);
  found->rules = rules_for(found->files, found->source, found->adapters);
  find_chat_format(*found, options);
  files_ = found;
}

const std::string& InferenceModel::name() const { return files_->name; }
std::size_t InferenceModel::context() const { return files_->rules.context; }
std::vector<std::string> InferenceModel::adapters() const { return files_->rules.adapters; }
const std::optional<Tokenizer>& InferenceModel::tokenizer() const { return files_->rules.tokenizer; }
void InferenceModel::check(const GenerationRequest& request) const { files_->rules.check(request); }

std::optional<std::string> InferenceModel::hint_for_bare_prompt(std::string_view text) const {
  const std::optional<ChatEncoder>& chat = files_->chat;
  if (!chat) return std::nullopt;
  std::vector<std::string> marks = special_tokens_of(chat->style().format);
  marks.insert(marks.end(), {"[INST]", "User:"});
  if (std::ranges::any_of(marks,
                          [&](const std::string& mark) { return text.find(mark) != std::string::npos; }))
    return std::nullopt;
  return "This model is tuned for chat, and the prompt is not in its chat format. To have it answer the "
         "prompt "
         "rather than continue it, add --chat";
}

void InferenceModel::require_chat_format() const {
  if (!files_->chat) throw InvalidArgument{files_->why_no_chat};
}

GenerationRequest InferenceModel::continue_text(std::string_view text, GenerationRequest settings) const {
  const std::optional<Tokenizer>& known = tokenizer();
  if (!known) throw InvalidArgument{name() + " has no tokenizer.json, so it takes token ids and no text"};
  settings.prompt = known->encode_prompt(text);
  return settings;
}

GenerationRequest InferenceModel::answer_messages(
    const std::string& messages, GenerationRequest settings,
    const std::function<void(const std::string&)>& on_unused_key) const {
  const std::optional<ChatEncoder>& chat = files_->chat;
  if (!chat) throw InvalidArgument{files_->why_no_chat};
  const Conversation conversation = parse_messages(messages);
  if (conversation.empty()) throw InvalidData{R"("messages" is empty)"};
  for (const Message& message : conversation) {
    for (const std::string& key : message.unused_keys) {
      if (!on_unused_key)
        throw InvalidData{fmt::format(R"(a message has the key "{:.80}", which is not supported)", key)};
      on_unused_key(key);
    }
  }
  return request_for_answer(*chat, conversation, std::move(settings));
}

GenerationRequest InferenceModel::answer_user(std::string_view text, GenerationRequest settings) const {
  const std::optional<ChatEncoder>& chat = files_->chat;
  if (!chat) throw InvalidArgument{files_->why_no_chat};
  if (find_invalid_utf8(text) != std::string::npos) throw InvalidData{"the message is not UTF-8"};
  return request_for_answer(*chat, {{"user", std::string{text}}}, std::move(settings));
}

}  // namespace troupe::train
