#include "chat/known_templates.hpp"

#include "chat/jinja_scanner.hpp"
#include "chat/python_json.hpp"
#include "chat/saved_template.hpp"
#include "tokenizer/unicode.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

/// Scanned texts, in which $ stands for `any_value`.
using TextPatterns = std::vector<std::string_view>;

/// What the templates of one format have in common.
struct TemplateSignature {
  ChatFormat format;
  /// All that the template writes consists of these. Without any, that is not checked.
  TextPatterns pieces;
  TextPatterns required;                          ///< It writes each of these somewhere.
  TextPatterns expressions;                       ///< And each of these as one whole expression.
  std::vector<std::string_view> words;            ///< It uses each of these names,
  std::vector<std::string_view> forbidden_words;  ///< and none of these.
};

std::vector<TemplateSignature> template_signatures() {
  constexpr std::string_view call = "<tool_call>\n{\"name\": \"$\", \"arguments\": $}\n</tool_call>";
  constexpr std::string_view result = "<|im_start|>user\n<tool_response>\n$\n</tool_response><|im_end|>\n";
  const TextPatterns qwen{"<|im_start|>", "<|im_end|>\n", "system\n", "user\n", "assistant\n", "\n", "$",
                          call,           result};
  TextPatterns qwen3 = qwen;
  qwen3.insert(qwen3.end(), {"<think>\n", "</think>\n\n"});
  // clang-format off
  const TextPatterns mistral_tools{
      "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_CALLS]", "[TOOL_RESULTS]",
      "[/TOOL_RESULTS]", "type", "function", "name", "arguments", "id", "content", "call_id",
      "$", "\n\n", " ", "\"", "{", "}", "[", "]", ",", ":"};
  return {
      {.format = ChatFormat::ChatMl,
       .pieces = {"<|im_start|>$\n$<|im_end|>\n", "<|im_start|>system\n$<|im_end|>\n", "<|im_start|>user\n$<|im_end|>\n",
                  "<|im_start|>assistant\n$<|im_end|>\n", "<|im_start|>assistant\n"},
       .required = {"$<|im_end|>\n"},
       .forbidden_words = {"trim", "tojson", "split"}},
      {.format = ChatFormat::Qwen25,
       .pieces = qwen,
       .required = {call, result},
       .forbidden_words = {"trim", "split"}},
      {.format = ChatFormat::Qwen3,
       .pieces = qwen3,
       .required = {call, result, "<think>\n$\n</think>\n\n$"},
       .expressions = {"<|im_start|>$\n$"},  // An earlier answer, which has no <think> block.
       .words = {"last_query_index"},
       .forbidden_words = {"trim"}},
      {.format = ChatFormat::Llama3,
       .pieces = {"<s>", "<|begin_of_text|>", "$", "<|start_header_id|>$<|end_header_id|>\n\n$<|eot_id|>",
                  "<|start_header_id|>system<|end_header_id|>\n\n$<|eot_id|>",
                  "<|start_header_id|>assistant<|end_header_id|>\n\n"},
       .required = {"<|start_header_id|>$<|end_header_id|>\n\n$<|eot_id|>"},
       .words = {"trim"}},
      {.format = ChatFormat::Llama31,
       .required = {"<s><|start_header_id|>system<|end_header_id|>\n\nEnvironment: ipython\n",
                    "<|start_header_id|>$<|end_header_id|>\n\n$<|eot_id|>", R"({"name": "$", "parameters": $})",
                    "<|start_header_id|>ipython<|end_header_id|>\n\n$<|eot_id|>"},
       .words = {"trim", "date_string", "tools_in_user_message"}},
      {.format = ChatFormat::Llama2,
       .pieces = {"<s>[INST] $ [/INST]", " $ </s>", "<<SYS>>\n$\n<</SYS>>\n\n", "$"},
       .required = {"<<SYS>>\n$\n<</SYS>>\n\n$"},
       .expressions = {"<s>[INST] $ [/INST]", " $ </s>"},
       .words = {"trim"}},
      {.format = ChatFormat::Mistral,
       .pieces = {"<s>", " [INST] $", "[INST] $", "\n\n$", " [/INST]", " $</s>", "$</s>", "$</s> ", " $</s> "},
       .required = {"$ [/INST]", "$</s>"},
       .expressions = {"<s>"},
       .forbidden_words = {"trim", "last"}},
      {.format = ChatFormat::MistralV03,
       .pieces = mistral_tools,
       .required = {"[INST] $\n\n$[/INST][INST] $[/INST][TOOL_CALLS] [", "]</s> $</s>[TOOL_RESULTS] {"},
       .expressions = {"<s>"},
       .words = {"trim", "last"}},
      {.format = ChatFormat::MistralNemo,
       .pieces = mistral_tools,
       .required = {"[INST]$\n\n$[/INST][INST]$[/INST][TOOL_CALLS][", "]</s>$</s>[TOOL_RESULTS]{"},
       .expressions = {"<s>"},
       .words = {"last"},
       .forbidden_words = {"trim"}}};
  // clang-format on
}

std::string expand_pattern(std::string_view pattern) { return with_replaced(pattern, "$", {&any_value, 1}); }

bool has_pattern(std::string_view text, std::string_view pattern) {
  return text.find(expand_pattern(pattern)) != std::string_view::npos;
}

/// Takes the longest piece at each place.
bool consists_of(std::string_view text, const std::vector<std::string>& pieces) {
  while (!text.empty()) {
    std::size_t longest = 0;
    for (const std::string& piece : pieces) {
      if (text.starts_with(piece)) longest = std::max(longest, piece.size());
    }
    if (longest == 0) return false;
    text.remove_prefix(longest);
  }
  return true;
}

std::string all_printed(const JinjaScan& scan) {
  std::string text;
  for (const std::string& expression : scan.printed) append_scanned_text(text, expression);
  return text;
}

/// The content of the first system turn that one string spells out in full, as in SmolLM2's template.
std::string spelled_system_prompt(const JinjaScan& scan, const ChatStyle& style) {
  const std::string header = turn_markup_of(style.format).header("system");
  for (std::string_view rest : scan.literals) {
    for (std::size_t end = 0; (end = rest.find(style.end)) != std::string_view::npos;) {
      const std::string_view turn = rest.substr(0, end);
      if (const std::size_t at = turn.rfind(header); at != std::string_view::npos)
        return std::string{turn.substr(at + header.size())};
      rest.remove_prefix(end + style.end.size());
    }
  }
  return "";
}

std::string default_system_prompt(const JinjaScan& scan, const ChatStyle& style) {
  for (const auto& [variable, value] : scan.assigned) {
    if (variable == system_prompt_variable && value.find(any_value) == std::string::npos) return value;
  }
  return spelled_system_prompt(scan, style);
}

/// ChatML has no start token of its own, but some models' templates begin with one.
std::string chatml_start(const JinjaScan& scan, const ModelTemplate& own, const Tokenizer& tokenizer) {
  const std::string printed = all_printed(scan);
  if (printed.starts_with("<s>") && scan.words.contains("bos_token")) return own.bos_token;
  const std::string before = printed.substr(0, printed.find("<|im_start|>"));
  return tokenizer.added_token(before) ? before : "";
}

void take_qwen_wording(const JinjaScan& scan, ChatStyle& style) {
  for (const std::string& literal : scan.literals) {
    if (literal.ends_with("\n<tools>")) style.before_tools = literal.substr(literal.find_first_not_of('\n'));
    if (literal.starts_with("\n</tools>") && literal.ends_with("<|im_end|>\n")) style.after_tools = literal;
  }
  if (style.before_tools.empty() || style.after_tools.empty()) style.before_tools = style.after_tools = "";
  style.keeps_argument_text = style.keeps_argument_text || scan.words.contains("string");
  style.prompt_opens_think =
      style.format == ChatFormat::Qwen3 && all_printed(scan).ends_with("<|im_start|>assistant\n<think>\n");
}

/// The part of `text` from the first `opening` up to the next value.
std::string text_up_to_value(std::string_view text, std::string_view opening) {
  text.remove_prefix(std::min(text.find(opening), text.size()));
  return std::string{text.substr(0, text.find(any_value))};
}

/// Llama 3.2 writes the day on which it runs. The template's fixed date is used, so that a run can be
/// repeated.
void take_llama31_wording(const JinjaScan& scan, ChatStyle& style) {
  const std::string printed = all_printed(scan);
  for (const auto& [variable, value] : scan.assigned) {
    if (variable == "date_string" && value.find(any_value) == std::string::npos)
      style.date_lines = text_up_to_value(printed, "Cutting Knowledge Date") + value + "\n\n";
  }
  const std::string header = turn_markup_of(style.format).header("user");
  style.before_tools = text_up_to_value(printed, header).erase(0, header.size());
}

void take_mistral_spaces(const JinjaScan& scan, ChatStyle& style) {
  const std::string printed = all_printed(scan);
  style.space_before_question = printed.starts_with("<s> [INST]");
  style.space_before_answer = has_pattern(printed, " $</s>");
  style.space_after_answer = printed.ends_with("</s> ");
}

bool builds_on_chatml(ChatFormat format) {
  return format == ChatFormat::ChatMl || format == ChatFormat::Qwen25 || format == ChatFormat::Qwen3;
}

/// What the template's wording would be if it had this format.
ChatStyle style_of_template(ChatFormat format, const JinjaScan& scan, const ModelTemplate& own,
                            const Tokenizer& tokenizer) {
  ChatStyle style = basic_style(format);
  style.system_prompt = default_system_prompt(scan, style);
  if (builds_on_chatml(format)) style.start = chatml_start(scan, own, tokenizer);
  if (format == ChatFormat::Qwen25 || format == ChatFormat::Qwen3) take_qwen_wording(scan, style);
  if (format == ChatFormat::Llama31) take_llama31_wording(scan, style);
  if (format == ChatFormat::Mistral) take_mistral_spaces(scan, style);
  return style;
}

/// All that the template prints, less the wording that `style` accounts for.
std::string printed_without_wording(const JinjaScan& scan, const ChatStyle& style) {
  std::string text = all_printed(scan);
  const std::string value{any_value};
  if (builds_on_chatml(style.format)) {
    const std::string start = scan.words.contains("bos_token") ? "<s>" : style.start;
    if (text.starts_with(start)) text.erase(0, start.size());
    if (!style.before_tools.empty())
      text = with_replaced(with_replaced(text, style.before_tools, ""), style.after_tools, "");
  }
  if (style.system_prompt.empty()) return text;
  text = with_replaced(text, "\n" + style.system_prompt + style.end, "\n" + value + style.end);
  return with_replaced(text, "system\n" + value + style.system_prompt, "system\n" + value);
}

bool has_signature(const JinjaScan& scan, const TemplateSignature& signature, const ChatStyle& style) {
  std::vector<std::string> pieces;
  std::ranges::transform(signature.pieces, std::back_inserter(pieces), expand_pattern);
  std::string written = printed_without_wording(scan, style);
  if (!pieces.empty() && !consists_of(written, pieces)) return false;
  pieces.push_back(expand_pattern("$"));
  for (const auto& [variable, value] : scan.assigned) {
    const bool is_wording = (variable == system_prompt_variable && value == style.system_prompt) ||
                            (variable == "date_string" && !style.date_lines.empty());
    if (!is_wording && !consists_of(value, pieces)) return false;
    written += value;
  }
  const auto writes = [&](std::string_view pattern) { return has_pattern(written, pattern); };
  const auto prints = [&](std::string_view pattern) {
    return std::ranges::count(scan.printed, expand_pattern(pattern)) != 0;
  };
  const auto uses = [&](std::string_view word) { return scan.words.contains(word); };
  return std::ranges::all_of(signature.required, writes) &&
         std::ranges::all_of(signature.expressions, prints) && std::ranges::all_of(signature.words, uses) &&
         std::ranges::none_of(signature.forbidden_words, uses);
}

/// Whether the template's `bos_token` and `eos_token` are the tokens that the format writes there.
bool has_tokens_of(const ChatStyle& style, const JinjaScan& scan, const ModelTemplate& own) {
  const bool writes_start = scan.words.contains("bos_token") ? own.bos_token == style.start
                                                             : has_pattern(all_printed(scan), style.start);
  return writes_start && (!scan.words.contains("eos_token") || own.eos_token == style.end);
}

/// The plain format's only template is the one that Troupe saves.
std::optional<ChatStyle> saved_plain_style(const JinjaScan& scan, const ModelTemplate& own,
                                           const Tokenizer& tokenizer) {
  constexpr std::string_view header = "System: ";
  ChatStyle style = plain_style(own, tokenizer);
  for (const std::string& literal : scan.literals) {
    if (literal.starts_with(header) && literal.ends_with('\n'))
      style.system_prompt = literal.substr(header.size(), literal.size() - header.size() - 1);
  }
  return style.jinja_template() == python_strip(own.jinja) ? std::optional{style} : std::nullopt;
}

}  // namespace

std::optional<ChatStyle> recognize_template(const ModelTemplate& own, const Tokenizer& tokenizer) {
  const JinjaScan scan{own.jinja};
  for (const TemplateSignature& signature : template_signatures()) {
    ChatStyle style = style_of_template(signature.format, scan, own, tokenizer);
    if (has_signature(scan, signature, style) && has_tokens_of(style, scan, own)) return style;
  }
  return saved_plain_style(scan, own, tokenizer);
}

ChatStyle style_with_wording(ChatFormat format, const ModelTemplate& own, const Tokenizer& tokenizer) {
  if (format == ChatFormat::Plain) return plain_style(own, tokenizer);
  if (!builds_on_chatml(format) || own.jinja.find("<|im_end|>") == std::string::npos)
    return basic_style(format);
  return style_of_template(format, JinjaScan{own.jinja}, own, tokenizer);
}

ChatStyle plain_style(const ModelTemplate& own, const Tokenizer& tokenizer) {
  ChatStyle style{.start = tokenizer.decode(tokenizer.start_tokens()),
                  .end = "\x04"};  // End of Transmission.
  if (tokenizer.added_token("<|endoftext|>")) style.end = "<|endoftext|>";
  if (tokenizer.added_token(own.eos_token)) style.end = own.eos_token;
  return style;
}

std::string template_excerpt(const ModelTemplate& own) {
  constexpr std::size_t most_shown = 80;
  const std::string printed = all_printed(JinjaScan{own.jinja});
  const std::string shown = with_replaced(printed.substr(0, most_shown), {&any_value, 1}, "...");
  return python_json(to_valid_utf8(shown) + (printed.size() > most_shown ? "..." : ""));
}

}  // namespace troupe::train
