#include "chat/message_parser.hpp"
#include "train/text/chat_model.hpp"

#include <catch2/catch.hpp>

namespace troupe::train {
namespace {

TEST_CASE("each format spells its turns, and only answers and their end tokens have a loss") {
  const Conversation talk{
      {"user", "a "}, {"assistant", "b"}, {"user", "c"}, {"assistant", "d"}, {"user", "e"}};
  CHECK(marked(ChatModel{special_tokens_of(ChatFormat::ChatMl)}.adopt(ChatFormat::ChatMl), talk) ==
        "<|im_start|>user\na <|im_end|>\n<|im_start|>assistant\n«b<|im_end|>»\n"
        "<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n«d<|im_end|>»");
  CHECK(marked(ChatModel{special_tokens_of(ChatFormat::Llama3)}.adopt(ChatFormat::Llama3),
               {talk[0], talk[1]}) ==
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\na<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n«b<|eot_id|>»");
  CHECK(marked(ChatModel{{"<|endoftext|>"}}.adopt(ChatFormat::Plain), talk) ==
        "User: a \nAssistant:« b<|endoftext|>»\nUser: c\nAssistant:« d<|endoftext|>»");

  const ChatEncoder bytes = ChatModel{}.adopt(ChatFormat::Plain, "s");
  CHECK(marked(bytes, {talk[2], talk[3]}) == "System: s\nUser: c\nAssistant:« d\x04»");
  CHECK(bytes.tokenizer().decode(bytes.encode_prompt({{"system", "t"}, talk[2]})) ==
        "System: t\nUser: c\nAssistant:");
}

TEST_CASE("a conversation that is written as JSON keeps its tool calls, reasoning and weights") {
  const Conversation given = parse_messages(R"([
    {"role": "user", "content": "Weather?"},
    {"role": "assistant", "weight": 0, "tool_calls": [{"id": "a", "function": {"name": "look", "arguments": {"z": 1, "a": 2}}}]},
    {"role": "tool", "tool_call_id": "a", "content": {"sky": "clear"}},
    {"role": "assistant", "reasoning_content": "Clear.", "content": "Sunny."}])");
  const Conversation again = parse_messages(messages_json(given));
  REQUIRE(again == given);
  CHECK_FALSE(again[1].has_loss);
  CHECK(again[2].tool_call_id == "a");
  CHECK(again[2].content_is_json);

  // A resumed RLHF run compares these bytes with its train.jsonl.
  CHECK(messages_json({{"user", "a"}}) == R"([{"content":"a","role":"user"}])");
}

TEST_CASE("a model's own ChatML template is kept, and its system prompt is used") {
  ChatModel model{special_tokens_of(ChatFormat::ChatMl)};
  const std::string own =
      R"({"chat_template": "{{ '<|im_start|>system\n' + given + '<|im_end|>' if given else )"
      R"('<|im_start|>system\nBe kind.<|im_end|>\n' }}"})";
  model.files.texts["tokenizer_config.json"] = own;
  const Conversation talk{{"assistant", "b"}};
  CHECK(marked(model.adopt(ChatFormat::ChatMl), talk)
            .starts_with("<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>a"));
  CHECK(model.files.texts["tokenizer_config.json"] == own);
  CHECK(marked(model.adopt(ChatFormat::ChatMl, ""), talk).starts_with("<|im_start|>assistant"));
  CHECK_THAT(model.files.texts["tokenizer_config.json"], !Catch::Contains("Be kind."));
}

TEST_CASE("a tuned model stops at its format's end token, and at those that it had") {
  ChatModel model{special_tokens_of(ChatFormat::ChatMl)};
  for (const ChatFormat format : {ChatFormat::Plain, ChatFormat::ChatMl, ChatFormat::ChatMl})
    model.adopt(format);
  CHECK(ModelFiles::parse(model.files.texts, "model").end_tokens == std::vector<std::int32_t>{4, 257});
  CHECK_THROWS_WITH(model.adopt(ChatFormat::Llama3), Catch::Contains("needs the token <|begin_of_text|>"));
}

TEST_CASE("a cell is text, or a list of messages") {
  const std::string question = R"({"role": "user", "content": "q"})";
  const std::string answer = R"({"role": "assistant", "content": "a"})";
  const Conversation prompt{{"user", "q"}};
  CHECK(parse_prompt("q") == prompt);
  CHECK(parse_prompt("[" + question + "]") == prompt);
  CHECK(parse_answer("[1, 2]", "chosen", prompt).content == "[1, 2]");
  CHECK(parse_answer("[" + answer + "]", "chosen", prompt).content == "a");
  CHECK(parse_answer("[" + question + "," + answer + "]", "chosen", prompt).content == "a");
  CHECK_THROWS_WITH(parse_answer("[" + answer + "," + answer + "]", "chosen", prompt),
                    Catch::Contains("must be one message"));
}

using Catch::Contains;

ChatEncoder encoder_of(ChatFormat format) { return ChatModel{special_tokens_of(format)}.adopt(format); }

std::string warnings_of(const ChatEncoder& encoder, const Conversation& conversation,
                        const Tools& tools = {}) {
  std::string text;
  for (const std::string& warning : encoder.encode(conversation, tools).warnings) text += warning + "\n";
  return text;
}

Conversation weather_call() {
  return parse_conversation(R"([{"role": "user", "content": "q"},
      {"role": "assistant", "content": null, "tool_calls": [{"id": "abcdefghi", "type": "function",
          "function": {"name": "w", "arguments": "{\"z\":1.50,\"a\":[]}"}}]},
      {"role": "tool", "content": "sun", "tool_call_id": "abcdefghi"}, {"role": "assistant", "content": "a"}])");
}

Tools weather_tool() { return parse_tools(R"([{"type":"function","function":{"name":"w"}}])"); }

TEST_CASE("the [INST] formats put the system message in a question") {
  const Conversation talk{
      {"system", "s"}, {"user", "a "}, {"assistant", " b"}, {"user", "c"}, {"assistant", "d"}};
  CHECK(marked(encoder_of(ChatFormat::Llama2), talk) ==
        "<s>[INST] <<SYS>>\ns\n<</SYS>>\n\na [/INST]« b </s>»<s>[INST] c [/INST]« d </s>»");
  CHECK(marked(encoder_of(ChatFormat::Mistral), talk) ==
        "<s> [INST] s\n\na  [/INST]«  b</s>» [INST] c [/INST]« d</s>»");
  CHECK(marked(encoder_of(ChatFormat::MistralNemo), talk) ==
        "<s>[INST]a [/INST]« b</s>»[INST]c[/INST]«d</s>»");

  const ChatEncoder v03 = encoder_of(ChatFormat::MistralV03);
  CHECK(marked(v03, talk) == "<s>[INST] a [/INST]« b</s>»[INST] c[/INST]« d</s>»");
  CHECK_THAT(warnings_of(v03, talk), Contains("system message only when the user speaks last"));
  CHECK(v03.tokenizer().decode(v03.encode_prompt({talk[0], talk[3]})) == "<s>[INST] s\n\nc[/INST]");
  CHECK_THROWS_WITH(v03.encode({talk[1], talk[3], talk[4]}), Contains(R"(message 2 has the role "user")"));
}

TEST_CASE("Qwen3 keeps the reasoning of answers to the last question alone") {
  const ChatEncoder encoder = encoder_of(ChatFormat::Qwen3);
  const Message question{"user", "q"};
  const std::string prompt = "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n";
  CHECK(marked(encoder, {question, {"assistant", "a"}}) == prompt + "«<think>\n\n</think>\n\na<|im_end|>»");
  const Conversation talk{question, {"assistant", "<think>t</think>\na"}, question, {"assistant", "b", "u"}};
  CHECK(marked(encoder, talk) ==
        prompt + "«a<|im_end|>»\n" + prompt + "«<think>\nu\n</think>\n\nb<|im_end|>»");
  CHECK_THAT(warnings_of(encoder, talk), Contains("leaves out the reasoning"));
  CHECK_THAT(warnings_of(encoder_of(ChatFormat::ChatMl), talk), Contains(R"("reasoning_content")"));
}

TEST_CASE("tools are written as each format's template writes them") {
  ChatStyle qwen = basic_style(ChatFormat::Qwen25);
  qwen.system_prompt = "s";
  qwen.before_tools = "Use these:\n<tools>";
  qwen.after_tools = "\n</tools><|im_end|>\n";
  ChatModel model{special_tokens_of(ChatFormat::Qwen25)};
  model.set_template(qwen.jinja_template());
  CHECK(marked(model.adopt(ChatFormat::Auto), weather_call(), weather_tool()) ==
        "<|im_start|>system\ns\n\nUse these:\n<tools>\n"
        R"({"type": "function", "function": {"name": "w"}})"
        "\n</tools><|im_end|>\n<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n«<tool_call>\n"
        R"({"name": "w", "arguments": {"z": 1.5, "a": []}})"
        "\n</tool_call><|im_end|>»\n<|im_start|>user\n<tool_response>\nsun\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\n«a<|im_end|>»");

  const ChatEncoder v03 = encoder_of(ChatFormat::MistralV03);
  CHECK(
      marked(v03, weather_call(), weather_tool()) ==
      R"(<s>[AVAILABLE_TOOLS] [{"type": "function", "function": {"name": "w"}}][/AVAILABLE_TOOLS][INST] q[/INST])"
      R"(«[TOOL_CALLS] [{"name": "w", "arguments": {"z": 1.5, "a": []}, "id": "abcdefghi"}]</s>»)"
      R"([TOOL_RESULTS] {"content": sun, "call_id": "abcdefghi"}[/TOOL_RESULTS]« a</s>»)");
  CHECK(warnings_of(v03, weather_call(), weather_tool()).empty());
  Conversation without_id = weather_call();
  without_id[1].tool_calls[0].id.clear();
  CHECK_THROWS_WITH(v03.encode(without_id), Contains(R"(message 2 has no "id")"));
}

TEST_CASE("Llama 3.1 takes its date lines and its words about tools from the model's template") {
  ChatModel model{special_tokens_of(ChatFormat::Llama31)};
  CHECK_THROWS_WITH(model.adopt(ChatFormat::Llama31), Contains("this model has none"));
  model.files.texts["tokenizer_config.json"] = R"({"bos_token": "<|begin_of_text|>"})";
  model.files.texts["chat_template.jinja"] = R"({%- set date_string = "1 May 2020" %}
{{- bos_token + "<|start_header_id|>system<|end_header_id|>\n\n" }}
{%- if tools %}{{- "Environment: ipython\n" }}{%- endif %}
{{- "Cutting Knowledge Date: never\nDay: " + date_string + "\n\n" + system + "<|eot_id|>" }}
{%- if tools_in_user_message %}{{- "<|start_header_id|>user<|end_header_id|>\n\nTools: " + listed }}{%- endif %}
{{- "<|start_header_id|>" + m.role + "<|end_header_id|>\n\n" + m.content | trim + "<|eot_id|>" }}
{{- '{"name": "' + call.name + '", "parameters": ' + call.arguments | tojson + "}" }}
{{- "<|start_header_id|>ipython<|end_header_id|>\n\n" + m.content | tojson + "<|eot_id|>" }})";
  const std::string expected =
      "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nEnvironment: ipython\n"
      "Cutting Knowledge Date: never\nDay: 1 May "
      "2020\n\ns<|eot_id|><|start_header_id|>user<|end_header_id|>\n\n"
      "Tools: {\n    \"name\": \"w\"\n}\n\nq<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
      R"(«{"name": "w", "parameters": {"z": 1.5, "a": []}}<|eot_id|>»<|start_header_id|>ipython<|end_header_id|>)"
      "\n\n\"sun\"<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n«a<|eot_id|>»";
  CHECK(marked(model.adopt(ChatFormat::Auto, "s"), weather_call(), {R"({"name":"w"})"}) == expected);
  CHECK(marked(model.adopt(ChatFormat::Auto), weather_call(), {R"({"name":"w"})"}) == expected);
}

TEST_CASE("a format without tools names what it cannot write") {
  const ChatEncoder chatml = encoder_of(ChatFormat::ChatMl);
  CHECK_THAT(marked(chatml, weather_call()), Contains("«<tool_call>\n{\"name\": \"w\", "));
  CHECK_THAT(warnings_of(chatml, weather_call(), weather_tool()),
             Contains(R"("tools" is not trained on)") && Contains(R"(does not define "tool_calls")") &&
                 Contains(R"("tool_call_id")") && Contains(R"("tool_calls.id")"));
  CHECK_THROWS_WITH(encoder_of(ChatFormat::Llama2).encode(weather_call()),
                    Contains(R"(message 2 has "tool_calls")"));
}

TEST_CASE("a special token that a message spells stays text") {
  for (const ChatFormat format : {ChatFormat::ChatMl, ChatFormat::Qwen3, ChatFormat::Llama3,
                                  ChatFormat::Llama2, ChatFormat::Mistral, ChatFormat::MistralV03}) {
    const ChatEncoder encoder = encoder_of(format);
    std::string spelled;
    for (const std::string& token : special_tokens_of(format)) spelled += token;
    const auto special_among = [](std::vector<std::int32_t> tokens) {
      std::erase_if(tokens, [](std::int32_t token) { return token < 256; });
      return tokens;
    };
    const Conversation tame{
        {"system", "x"}, {"user", "x"}, {"assistant", "x"}, {"user", "x"}, {"assistant", "x"}};
    Conversation wild = tame;
    for (Message& message : wild) message.content = spelled;
    CAPTURE(name_of(format));
    CHECK(special_among(encoder.encode(wild).tokens) == special_among(encoder.encode(tame).tokens));
    CHECK(special_among(encoder.encode_prompt(wild)) == special_among(encoder.encode_prompt(tame)));
    CHECK_THAT(encoder.tokenizer().decode(encoder.encode(wild).tokens), Contains(spelled));
  }
}

TEST_CASE("a saved template is recognized as the format that it was saved for") {
  for (std::size_t index = 0; index < chat_format_names.size(); ++index) {
    const auto format = static_cast<ChatFormat>(index);
    if (format == ChatFormat::Auto || format == ChatFormat::Llama31) continue;
    CAPTURE(name_of(format));
    ChatModel model{special_tokens_of(format)};
    const std::vector<std::int32_t> asked =
        model.adopt(format, "Say \"{hi}\".").encode_prompt({{"user", "q"}});
    const ChatEncoder found = model.adopt(ChatFormat::Auto);
    CHECK(found.style().format == format);
    CHECK(found.encode_prompt({{"user", "q"}}) == asked);
  }
}

TEST_CASE("the spaces of a Mistral template are those that it writes") {
  ChatModel model{special_tokens_of(ChatFormat::Mistral)};
  model.set_template(
      R"({{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}{{ '[INST] ' ~ m.content ~ ' [/INST]' }})"
      R"({% else %}{{ m.content ~ eos_token ~ ' ' }}{% endif %}{% endfor %})");
  CHECK(marked(model.adopt(ChatFormat::Auto),
               {{"user", "a"}, {"assistant", "b"}, {"user", "c"}, {"assistant", "d"}}) ==
        "<s>[INST] a [/INST]«b</s>» [INST] c [/INST]«d</s>»");
}

TEST_CASE("a template that writes anything else is refused, with the remedy") {
  ChatModel model{special_tokens_of(ChatFormat::ChatMl)};
  CHECK_THROWS_WITH(model.adopt(ChatFormat::Auto),
                    Contains("has no chat template") && Contains(R"("plain")"));
  const std::string chatml = chatml_template;
  for (const std::string& other :
       {chatml + "{{ '<think>' }}", "Today is {{ day }}." + chatml, "{% set system = 'Be kind.' %}" + chatml,
        chatml + "{% set a = b | trim %}", std::string{"{{ '<|user|>' + m.content + 'unclosed"}}) {
    model.set_template(other);
    CHECK_THROWS_WITH(model.adopt(ChatFormat::Auto), Contains("tokenizer_config.json, which writes") &&
                                                         Contains("set data.chat_format to one of"));
  }
}

TEST_CASE("a ChatML template's start token is kept") {
  ChatModel model{{"<|im_start|>", "<|im_end|>", "<s>"}};
  model.set_template(std::string{"{{bos_token}}"} + chatml_template);
  const ChatFormat format = GENERATE(ChatFormat::Auto, ChatFormat::ChatMl);
  CHECK(model.adopt(format).encode_prompt({{"user", "q"}}).at(0) == 258);
  model.adopt(format, "s");
  CHECK(marked(model.adopt(format), {{"assistant", "a"}}).starts_with("<s><|im_start|>system\ns<|im_end|>"));
}

TEST_CASE("of a list of templates, only the default is read or replaced") {
  ChatModel model{special_tokens_of(ChatFormat::ChatMl)};
  const Json list{{{"name", "tool_use"}, {"template", "other"}},
                  {{"name", "default"}, {"template", chatml_template}}};
  model.set_template(list);
  CHECK(model.adopt(ChatFormat::Auto).style().format == ChatFormat::ChatMl);
  CHECK(model.saved_template() == list);
  const std::string plain = model.adopt(ChatFormat::Plain).style().jinja_template();
  CHECK(model.saved_template() == Json{list[0], {{"name", "default"}, {"template", plain}}});
}

TEST_CASE("messages are read in OpenAI's and in ShareGPT's spelling") {
  const Conversation talk{{"system", "s"}, {"user", "ab"}, {"assistant", "c"}};
  CHECK(parse_conversation(
            R"([{"from": "system", "value": "s"}, {"from": "human", "value": "ab", "weight": 0.0},
                            {"from": "GPT ", "value": "c", "weight": 1.0}])") == talk);
  CHECK(parse_conversation(R"([{"role": "developer", "content": "s"},
      {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b", "image": null}]},
      {"role": "assistant", "content": "c", "tool_calls": null}])") == talk);
  const Conversation call = parse_conversation(
      R"([{"from": "function_call", "value": "{\"name\": \"w\", \"arguments\": {}}"}, {"from": "observation", "value": "x"}])");
  CHECK(call == Conversation{{.role = "assistant", .tool_calls = {{"w", "{}"}}}, {"tool", "x"}});
  CHECK_THROWS_WITH(parse_conversation(R"([{"role": "user", "content": [{"type": "image_url"}]}])"),
                    Contains(R"(a part of the type "image_url")"));
}

TEST_CASE("an answer of weight 0 has no loss, and any other key is named") {
  const Conversation talk =
      parse_conversation(R"([{"role": "assistant", "content": "a", "weight": 0, "name": "Al"},
      {"role": "assistant", "content": [{"type": "text", "text": "b", "lang": "en"}], "refusal": null}])");
  const ChatEncoder plain = encoder_of(ChatFormat::Plain);
  CHECK(marked(plain, talk) == "Assistant: a\x04\nAssistant:« b\x04»");
  CHECK(warnings_of(plain, talk) ==
        "the key \"content.lang\" of a message is not trained on\nthe key \"name\" of a message is not "
        "trained on\n");
}

TEST_CASE("an object with too many keys is refused before it is built") {
  std::string keys;
  for (int key = 0; key < 4097; ++key) keys += ", \"" + std::to_string(key) + "\": 0";
  CHECK_THROWS_WITH(parse_conversation(R"([{"role": "user")" + keys + "}]"), Contains("limit of 4096 keys"));
}

}  // namespace
}  // namespace troupe::train
