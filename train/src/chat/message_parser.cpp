#include "chat/message_parser.hpp"

#include "chat/python_json.hpp"
#include "files/json.hpp"
#include "tokenizer/unicode.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <set>

namespace troupe::train {
namespace {

/// Each spelling of a role in OpenAI's and ShareGPT's rows, and the role.
constexpr auto role_spellings =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"system", "system"},
                                                                  {"developer", "system"},
                                                                  {"user", "user"},
                                                                  {"human", "user"},
                                                                  {"assistant", "assistant"},
                                                                  {"gpt", "assistant"},
                                                                  {"chatgpt", "assistant"},
                                                                  {"model", "assistant"},
                                                                  {"function_call", "assistant"},
                                                                  {"tool", "tool"},
                                                                  {"function", "tool"},
                                                                  {"function_response", "tool"},
                                                                  {"observation", "tool"},
                                                                  {"ipython", "tool"}});

constexpr std::size_t most_messages = 100'000;
/// An object that keeps its keys in order takes time in the square of their number.
constexpr std::size_t most_object_keys = 4096;

/// The most keys in any one object of a JSON text.
std::size_t widest_object(std::string_view text) {
  std::vector<std::size_t> open;
  std::size_t widest = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string;
    if (in_string && text[at] == '\\') ++at;
    if (in_string) continue;
    if (text[at] == '{') open.push_back(0);
    if (text[at] == '}' && !open.empty()) open.pop_back();
    if (text[at] == ':' && !open.empty()) widest = std::max(widest, ++open.back());
  }
  return widest;
}

/// The JSON value of `text`, or a discarded value unless it is one that begins with one of `openings`.
OrderedJson json_or_discarded(const std::string& text, const std::string& column,
                              std::string_view openings = "[") {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos || openings.find(text[first]) == std::string_view::npos)
    return OrderedJson::value_t::discarded;
  const JsonNesting nesting = measure_nesting(text);
  std::string fault;
  if (nesting.too_deep) {
    fault = fmt::format("is nested more than {} deep", deepest_json_nesting);
  } else if (nesting.inner_objects > most_messages) {
    fault = fmt::format("has {} messages; the limit is {}", nesting.inner_objects, most_messages);
  } else if (widest_object(text) > most_object_keys) {
    fault = fmt::format("has an object with more than the limit of {} keys", most_object_keys);
  } else {
    return OrderedJson::parse(text, nullptr, /*allow_exceptions=*/false);
  }
  if (!OrderedJson::accept(text)) return OrderedJson::value_t::discarded;  // Text may hold any brackets.
  throw InvalidData{fmt::format(R"("{}" {})", column, fault)};
}

bool lists_messages(const OrderedJson& value) {
  if (!value.is_array() || value.empty()) return false;
  return value[0].contains("role") || (value[0].contains("from") && value[0].contains("value"));
}

/// An object of a row, which remembers the keys that have been read. Null counts as missing, because Parquet
/// gives each object the keys of all the others.
class RowObject {
 public:
  /// `prefix` goes before its keys in warnings.
  explicit RowObject(const OrderedJson& object, std::string prefix = "")
      : object_{object}, prefix_{std::move(prefix)} {}

  /// The value of the first of `keys` that has one, or null.
  const OrderedJson* take(std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (!object_.contains(key) || object_[key].is_null()) continue;
      taken_.insert(key);
      return &object_[key];
    }
    return nullptr;
  }

  /// As `take`, but nothing unless the value is a string.
  std::optional<std::string> take_text(std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (object_.contains(key) && object_[key].is_string()) return take({key})->get<std::string>();
    }
    return std::nullopt;
  }

  /// Notes in `message` the keys that hold something and have not been read.
  void report_to(Message& message) const {
    for (const auto& [key, value] : object_.items()) {
      const bool is_blank =
          value.empty() || (value.is_string() && value.get_ref<const std::string&>().empty());
      if (!is_blank && !taken_.contains(key)) message.unused_keys.push_back(prefix_ + key);
    }
  }

 private:
  const OrderedJson& object_;
  std::string prefix_;
  std::set<std::string> taken_;
};

/// Reads one message of a list.
class MessageReader {
 public:
  MessageReader(const OrderedJson& item, std::size_t number, const std::string& column)
      : item_{item}, number_{number}, column_{column} {}

  Message read() && {
    const std::string spelling = read_role();
    read_weight();
    if (message_.is_answer()) {
      message_.reasoning = item_.take_text({"reasoning_content"});
      if (const OrderedJson* calls = item_.take({"tool_calls", "function_call"})) read_tool_calls(*calls);
    }
    if (message_.role == "tool") message_.tool_call_id = item_.take_text({"tool_call_id"}).value_or("");
    const OrderedJson* content = item_.take({"content", "value"});
    if (content == nullptr) {
      if (message_.tool_calls.empty()) refuse(R"(has no "content" that is text)");
    } else if (spelling == "function_call") {  // ShareGPT has a role for the assistant's calls.
      read_tool_calls(*content);
    } else {
      read_content(*content);
    }
    item_.report_to(message_);
    return std::move(message_);
  }

 private:
  [[noreturn]] void refuse(std::string_view fault) const {
    throw InvalidData{fmt::format(R"(message {} of "{}" {})", number_, column_, fault)};
  }

  /// Returns the row's own spelling, in lower case.
  std::string read_role() {
    const std::optional<std::string> given = item_.take_text({"role", "from"});
    if (!given) refuse(R"(has no "role" that is text)");
    std::string spelling{python_strip(*given)};
    for (char& letter : spelling)
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto* known =
        std::ranges::find(role_spellings, spelling, [](const auto& entry) { return entry.first; });
    if (known == role_spellings.end())
      refuse(fmt::format(R"(has the role "{:.40}"; it must be system, user, assistant or tool)", *given));
    message_.role = known->second;
    return spelling;
  }

  void read_weight() {
    const OrderedJson* weight = item_.take({"weight"});
    if (weight == nullptr || *weight == 1 || *weight == "1") return;
    if (*weight != 0 && *weight != "0")
      refuse(fmt::format(R"(has the "weight" {:.40}; it must be 0 or 1)", python_json(*weight)));
    message_.has_loss = false;
  }

  void read_content(const OrderedJson& content) {
    const auto is_part = [](const OrderedJson& part) {
      return part.contains("type") && part.contains("text");
    };
    if (content.is_string()) {
      message_.content = content.get<std::string>();
    } else if (message_.role == "tool" &&
               (!content.is_array() || content.empty() || !std::ranges::all_of(content, is_part))) {
      message_.content = python_json(content);
      message_.content_is_json = true;
    } else if (content.is_array()) {
      for (const OrderedJson& part : content) read_content_part(part);
    } else {
      refuse(R"(has no "content" that is text)");
    }
  }

  void read_content_part(const OrderedJson& given) {
    if (given.is_string()) {
      message_.content += given.get<std::string>();
      return;
    }
    RowObject part{given, "content."};
    const std::string type = part.take_text({"type"}).value_or("text");
    if (type != "text" && type != "input_text" && type != "output_text")
      refuse(fmt::format(R"(has a part of the type "{:.40}"; only text can be trained on)", type));
    const std::optional<std::string> text = part.take_text({"text"});
    if (!text) refuse(R"(has a part without "text")");
    message_.content += *text;
    part.report_to(message_);
  }

  /// A list of calls or one call, either of which may be JSON in a string.
  void read_tool_calls(const OrderedJson& given) {
    if (given.is_string() && python_strip(given.get_ref<const std::string&>()).empty()) return;
    const OrderedJson calls =
        given.is_string() ? json_or_discarded(given.get<std::string>(), column_, "[{") : given;
    if (!calls.is_structured()) refuse("has a tool call that is not a JSON object");
    if (calls.is_object() && !calls.empty()) {
      read_tool_call(calls);
    } else {
      for (const OrderedJson& call : calls) read_tool_call(call);
    }
  }

  void read_tool_call(const OrderedJson& given) {
    RowObject outer{given, "tool_calls."};
    ToolCall call{.id = outer.take_text({"id"}).value_or("")};
    if (const std::string type = outer.take_text({"type"}).value_or("function"); type != "function")
      refuse(fmt::format(R"(has a tool call of the type "{:.40}"; it must be "function")", type));
    if (const OrderedJson* wrapped = outer.take({"function"})) {
      RowObject function{*wrapped, "tool_calls.function."};
      read_function(function, call);
      function.report_to(message_);
    } else {
      read_function(outer, call);
    }
    outer.report_to(message_);
    message_.tool_calls.push_back(std::move(call));
  }

  /// OpenAI's rows hold the arguments as JSON in a string, and chat templates expect an object.
  void read_function(RowObject& function, ToolCall& call) const {
    call.name = function.take_text({"name"}).value_or("");
    if (call.name.empty()) refuse(R"(has a tool call without a "name")");
    const OrderedJson* arguments = function.take({"arguments", "parameters"});
    if (arguments != nullptr && !arguments->is_string()) {
      call.arguments = python_json(*arguments);
      return;
    }
    if (arguments != nullptr) call.argument_text = arguments->get<std::string>();
    const OrderedJson parsed =
        json_or_discarded(call.argument_text.empty() ? "{}" : call.argument_text, column_, "[{");
    if (parsed.is_discarded()) refuse(R"(has a tool call whose "arguments" are not a JSON object)");
    call.arguments = python_json(parsed);
  }

  RowObject item_;
  std::size_t number_;
  const std::string& column_;
  Message message_;
};

Conversation messages_of(const OrderedJson& list, const std::string& column) {
  Conversation conversation;
  conversation.reserve(list.size());
  for (const OrderedJson& item : list)
    conversation.push_back(MessageReader{item, conversation.size() + 1, column}.read());
  return conversation;
}

const std::string& required_text(const TextField& field, const std::string& column) {
  if (!field || field->empty()) throw InvalidData{fmt::format(R"("{}" is missing or empty)", column)};
  return *field;
}

/// The list in a field that may be blank. Throws InvalidData, with the `example`, if it holds anything else.
OrderedJson optional_list(const TextField& field, const std::string& column, std::string_view example) {
  if (!field || python_strip(*field).empty() || *field == "null") return OrderedJson::array();
  OrderedJson list = json_or_discarded(*field, column);
  if (!list.is_array())
    throw InvalidData{fmt::format(R"("{}" must be a list such as {}, in JSON)", column, example)};
  return list;
}

OrderedJson json_of_message(const Message& message) {
  OrderedJson object{{"content", message.content}, {"role", message.role}};
  if (message.content_is_json) object["content"] = OrderedJson::parse(message.content);
  if (message.reasoning) object["reasoning_content"] = *message.reasoning;
  if (!message.tool_call_id.empty()) object["tool_call_id"] = message.tool_call_id;
  if (!message.has_loss) object["weight"] = 0;
  for (const ToolCall& call : message.tool_calls) {
    OrderedJson& entry = object["tool_calls"].emplace_back();
    if (!call.id.empty()) entry["id"] = call.id;
    entry["name"] = call.name;
    entry["arguments"] =
        call.argument_text.empty() ? OrderedJson::parse(call.arguments) : OrderedJson(call.argument_text);
  }
  return object;
}

}  // namespace

Conversation parse_messages(const std::string& messages, const std::string& column) {
  return messages_of(optional_list(messages, column, R"([{"role": "user", "content": "Hello"}])"), column);
}

Conversation parse_conversation(const std::string& messages, const std::string& column) {
  Conversation conversation = parse_messages(messages, column);
  if (std::ranges::none_of(conversation, &Message::is_answer))
    throw InvalidData{
        fmt::format(R"("{}" has none from the assistant, so there is nothing to learn)", column)};
  return conversation;
}

std::string messages_json(const Conversation& conversation) {
  OrderedJson list = OrderedJson::array();
  for (const Message& message : conversation) list.push_back(json_of_message(message));
  return list.dump();
}

bool is_list_of_messages(const std::string& text) {
  return lists_messages(json_or_discarded(text, "prompt"));
}

Conversation parse_prompt(const TextField& field) {
  const std::string& text = required_text(field, "prompt");
  const OrderedJson list = json_or_discarded(text, "prompt");
  return lists_messages(list) ? messages_of(list, "prompt") : Conversation{{"user", text}};
}

Message parse_answer(const TextField& field, const std::string& column, const Conversation& prompt) {
  const std::string& text = required_text(field, column);
  const OrderedJson list = json_or_discarded(text, column);
  if (!lists_messages(list)) return {"assistant", text};
  Conversation before = messages_of(list, column);
  Message answer = std::move(before.back());
  before.pop_back();
  if (!answer.is_answer() || (!before.empty() && before != prompt)) {
    throw InvalidData{fmt::format(
        R"("{}" must be one message from the assistant, alone or after those of "prompt")", column)};
  }
  if (!answer.has_loss)
    throw InvalidData{fmt::format(R"("{}" has the "weight" 0, so it teaches nothing)", column)};
  return answer;
}

Conversation parse_history(const TextField& field) {
  Conversation conversation;
  for (const OrderedJson& pair : optional_list(field, "history", R"([["question", "answer"]])")) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
      throw InvalidData{R"(each entry of "history" must be a list of two texts, a question and its answer)"};
    conversation.push_back({"user", pair[0].get<std::string>()});
    conversation.push_back({"assistant", pair[1].get<std::string>()});
  }
  return conversation;
}

Tools parse_tools(const TextField& field) {
  Tools tools;
  for (const OrderedJson& given :
       optional_list(field, "tools", R"([{"type": "function", "function": {...}}])")) {
    const OrderedJson tool =
        given.is_string() ? json_or_discarded(given.get<std::string>(), "tools", "{") : given;
    if (!tool.is_object() || (tool.contains("function") && !tool["function"].is_object()))
      throw InvalidData{
          fmt::format(R"(entry {} of "tools" is no object that describes a function)", tools.size() + 1)};
    tools.push_back(python_json(tool));
  }
  return tools;
}

std::vector<std::int32_t> parse_integers(const std::string& list, const std::string& column) {
  const OrderedJson items = optional_list(list, column, "[5, 17, 2]");
  std::vector<std::int32_t> integers;
  integers.reserve(items.size());
  for (const OrderedJson& item : items) {
    double number = item.is_number() ? item.get<double>() : NAN;
    if (item.is_boolean()) number = item.get<bool>() ? 1 : 0;
    if (number != std::floor(number) || std::abs(number) > INT32_MAX) {
      throw InvalidData{fmt::format(R"(entry {} of "{}" is {:.40}; it must be a whole number of 32 bits)",
                                    integers.size() + 1, column, python_json(item))};
    }
    integers.push_back(static_cast<std::int32_t>(number));
  }
  return integers;
}

}  // namespace troupe::train
