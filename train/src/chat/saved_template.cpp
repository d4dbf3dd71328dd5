#include "chat/saved_template.hpp"

#include "chat/chat_style.hpp"
#include "files/json.hpp"
#include "tokenizer/unicode.hpp"

#include <fmt/core.h>

namespace troupe::train {
namespace {

// In these templates, a word between two @ is filled in.

constexpr std::string_view qwen_tool_list_jinja = R"({%- if tools %}
  {{- '<|im_start|>system\n' }}
  {%- if messages[0].role == 'system' %}
    {{- messages[0].content + '\n\n' }}
    {%- set messages = messages[1:] %}
  {%- endif %}
  {{- @before_tools@ }}
  {%- for tool in tools %}{{- '\n' + tool | tojson }}{%- endfor %}
  {{- @after_tools@ }}
{%- endif %}
)";

constexpr std::string_view qwen_turns_jinja = R"({%- for message in messages %}
  {%- set text = message.content or '' %}
  {%- if message.role == 'tool' %}
    {%- if loop.first or loop.previtem.role != 'tool' %}{{- '<|im_start|>user' }}{%- endif %}
    {{- '\n<tool_response>\n' ~ text ~ '\n</tool_response>' }}
    {%- if loop.last or loop.nextitem.role != 'tool' %}{{- '<|im_end|>\n' }}{%- endif %}
  {%- else %}
    @opening@
    {%- for call in message.tool_calls or [] %}
      {%- set function = call.function or call %}
      {%- if text or not loop.first %}{{- '\n' }}{%- endif %}
      {{- '<tool_call>\n{"name": "' + function.name + '", "arguments": ' + @arguments@ + '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}@prompt@{%- endif %}
)";

constexpr std::string_view qwen3_last_question_jinja =
    R"({%- set found = namespace(last_query_index=messages | length) %}
{%- for message in messages %}
  {%- if message.role == 'user'
      and not (message.content.startswith('<tool_response>') and message.content.endswith('</tool_response>')) %}
    {%- set found.last_query_index = loop.index0 %}
  {%- endif %}
{%- endfor %}
)";

constexpr std::string_view qwen25_opening_jinja = R"({{- '<|im_start|>' + message.role + '\n' + text }})";

constexpr std::string_view qwen3_opening_jinja = R"({%- set thought = message.reasoning_content or '' %}
    {%- if message.role == 'assistant' and message.reasoning_content is not string and '</think>' in text %}
      {%- set thought = text.split('</think>')[0].split('<think>')[-1].strip('\n') %}
      {%- set text = text.split('</think>')[-1].lstrip('\n') %}
    {%- endif %}
    {%- if message.role == 'assistant' and loop.index0 > found.last_query_index and (loop.last or thought) %}
      {{- '<|im_start|>assistant\n<think>\n' + thought.strip('\n') + '\n</think>\n\n' + text.lstrip('\n') }}
    {%- else %}
      {{- '<|im_start|>' + message.role + '\n' + text }}
    {%- endif %})";

constexpr std::string_view qwen3_prompt_jinja = R"(
  {{- '<|im_start|>assistant\n' }}
  {%- if enable_thinking is false %}{{- '<think>\n\n</think>\n\n' }}{%- endif %}
)";

constexpr std::string_view instructions_loop_jinja = R"({%- set has_system = messages[0].role == 'system' %}
{%- for message in (messages[1:] if has_system else messages) %}
)";

constexpr std::string_view llama2_turn_jinja = R"(  {%- set text = message.content %}
  {%- if message.role == 'user' %}
    {%- if loop.first and has_system %}
      {%- set text = '<<SYS>>\n' + messages[0].content + '\n<</SYS>>\n\n' + text %}
    {%- endif %}
    {{- '<s>[INST] ' + text | trim + ' [/INST]' }}
  {%- else %}
    {{- ' ' + text | trim + ' </s>' }}
  {%- endif %}
{%- endfor %}
)";

constexpr std::string_view mistral_turn_jinja = R"(  {%- if message.role == 'user' %}
    {{- '@before_question@[INST] ' }}
    {%- if loop.first and has_system %}{{- messages[0].content + '\n\n' }}{%- endif %}
    {{- message.content + ' [/INST]' }}
  {%- else %}
    {{- '@before_answer@' + message.content + '</s>@after_answer@' }}
  {%- endif %}
{%- endfor %}
)";

constexpr std::string_view mistral_tools_turn_jinja = R"(  {%- if message.role == 'user' %}
    {%- if tools and message == messages | selectattr('role', 'eq', 'user') | list | last %}
      {{- '[AVAILABLE_TOOLS]@space@[' }}
      {%- for tool in tools %}
        {{- ('' if loop.first else ', ') + '{"type": "function", "function": {' }}
        {%- for key, value in (tool.function or tool).items() if key != 'return' %}
          {{- ('' if loop.first else ', ') + '"' + key + '": ' }}
          {{- '"' + value + '"' if value is string else value | tojson }}
        {%- endfor %}
        {{- '}}' }}
      {%- endfor %}
      {{- '][/AVAILABLE_TOOLS]' }}
    {%- endif %}
    {%- if loop.last and has_system %}
      {{- '[INST]@space@' + messages[0].content + '\n\n' + message.content + '[/INST]' }}
    {%- else %}
      {{- '[INST]@space@' + message.content + '[/INST]' }}
    {%- endif %}
  {%- elif message.tool_calls %}
    {{- '[TOOL_CALLS]@space@[' }}
    {%- for call in message.tool_calls %}
      {{- ('' if loop.first else ', ') + '{"name": ' + call.function.name | tojson }}
      {{- ', "arguments": ' + call.function.arguments | tojson + ', "id": "' + call.id + '"}' }}
    {%- endfor %}
    {{- ']</s>' }}
  {%- elif message.role == 'assistant' %}
    {{- '@space@' + message.content@trim@ + '</s>' }}
  {%- else %}
    {{- '[TOOL_RESULTS]@space@{"content": ' ~ message.content ~ ', "call_id": "' ~ message.tool_call_id }}
    {{- '"}[/TOOL_RESULTS]' }}
  {%- endif %}
{%- endfor %}
)";

std::string jinja_literal(std::string_view text) { return Json(text).dump(); }

std::string filled_in(std::string_view jinja,
                      std::initializer_list<std::pair<std::string_view, std::string_view>> values) {
  std::string text{jinja};
  for (const auto& [name, value] : values) text = with_replaced(text, fmt::format("@{}@", name), value);
  return text;
}

/// ChatML, Llama 3 and plain.
std::string turns_template(const ChatStyle& style) {
  const TurnMarkup spelling = turn_markup_of(style.format);
  const auto printed = [](const std::string& expression) { return "{{ " + expression + " }}"; };
  std::string text = printed(jinja_literal(style.start));
  text += printed(jinja_literal(default_system_turn(style)) + " if messages[0].role != 'system' else ''");
  text += "{% for message in messages %}";
  text += printed(fmt::format(
      "{} + (message.role{}) + {} + {} + (message.content{})", jinja_literal(spelling.before_role),
      spelling.capital_role ? " | capitalize" : "", jinja_literal(spelling.after_role),
      jinja_literal(spelling.before_content), spelling.trimmed_content ? " | trim" : ""));
  text += printed(jinja_literal(style.end) +
                  (spelling.only_answers_end ? " if message.role == 'assistant' else ''" : ""));
  text += printed(jinja_literal(spelling.after_turn)) + "{% endfor %}";
  return text + printed(jinja_literal(spelling.header("assistant")) + " if add_generation_prompt else ''");
}

std::string qwen_template(const ChatStyle& style) {
  const bool thinks = style.format == ChatFormat::Qwen3;
  std::string text = style.start.empty() ? "" : "{{- " + jinja_literal(style.start) + " }}\n";
  if (!style.before_tools.empty()) {
    text += filled_in(qwen_tool_list_jinja, {{"before_tools", jinja_literal(style.before_tools)},
                                             {"after_tools", jinja_literal(style.after_tools)}});
  }
  std::string_view prompt = R"({{- '<|im_start|>assistant\n' }})";
  if (thinks) {
    text += qwen3_last_question_jinja;
    prompt = style.prompt_opens_think ? R"({{- '<|im_start|>assistant\n<think>\n' }})" : qwen3_prompt_jinja;
  }
  const std::string_view arguments =
      style.keeps_argument_text
          ? "(function.arguments if function.arguments is string else function.arguments | tojson)"
          : "function.arguments | tojson";
  return text + filled_in(qwen_turns_jinja, {{"opening", thinks ? qwen3_opening_jinja : qwen25_opening_jinja},
                                             {"arguments", arguments},
                                             {"prompt", prompt}});
}

std::string instructions_template(const ChatStyle& style) {
  const auto space_if = [](bool wanted) { return wanted ? " " : ""; };
  if (style.format == ChatFormat::Llama2)
    return fmt::format("{}{}", instructions_loop_jinja, llama2_turn_jinja);
  const std::string opening = "{{- '<s>' }}\n" + std::string{instructions_loop_jinja};
  if (style.format == ChatFormat::Mistral) {
    return opening +
           filled_in(mistral_turn_jinja, {{"before_question", space_if(style.space_before_question)},
                                          {"before_answer", space_if(style.space_before_answer)},
                                          {"after_answer", space_if(style.space_after_answer)}});
  }
  const bool spaced = style.format == ChatFormat::MistralV03;
  return opening + filled_in(mistral_tools_turn_jinja,
                             {{"space", space_if(spaced)}, {"trim", spaced ? " | trim" : ""}});
}

}  // namespace

std::string with_system_prompt(std::string_view jinja, const std::string& system_prompt) {
  constexpr std::string_view rest_of_line =
      " %}{%- if messages[0].role != 'system' %}"
      "{%- set messages = [{'role': 'system', 'content': default_system_prompt}] + messages %}{%- endif %}\n";
  const std::string opening = fmt::format("{{%- set {} = ", system_prompt_variable);
  if (const std::size_t at = jinja.find(rest_of_line);
      jinja.starts_with(opening) && at != std::string_view::npos)
    jinja.remove_prefix(at + rest_of_line.size());
  if (system_prompt.empty()) return std::string{jinja};
  return fmt::format("{}{}{}{}", opening, jinja_literal(system_prompt), rest_of_line, jinja);
}

std::string ChatStyle::jinja_template() const {
  switch (format) {
    case ChatFormat::ChatMl:
    case ChatFormat::Llama3:
    case ChatFormat::Plain:
      return turns_template(*this);
    case ChatFormat::Qwen25:
    case ChatFormat::Qwen3:
      return with_system_prompt(qwen_template(*this), system_prompt);
    case ChatFormat::Llama2:
    case ChatFormat::Mistral:
    case ChatFormat::MistralV03:
    case ChatFormat::MistralNemo:
      return with_system_prompt(instructions_template(*this), system_prompt);
    case ChatFormat::Llama31:
    case ChatFormat::Auto:
      break;
  }
  throw InvalidArgument{
      fmt::format(R"(the chat format "{}" has no template but the model's own)", name_of(format))};
}

}  // namespace troupe::train
