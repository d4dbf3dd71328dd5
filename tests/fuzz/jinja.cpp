// Instrument: train/src/chat/*.cpp train/src/tokenizer/*.cpp train/src/files/json.cpp

#include <troupe/runtime/error.hpp>

#include "chat/chat_text.hpp"
#include "chat/known_templates.hpp"
#include "targets.hpp"
#include "tokenizer/unicode.hpp"

namespace troupe::fuzz {

/// A model's chat template.
void jinja(std::string_view input) {
  static const train::Tokenizer bytes{train::Tokenizer::bytes_json(), "bytes"};
  const train::ModelTemplate own{
      .jinja = train::to_valid_utf8(input), .bos_token = "<s>", .eos_token = "</s>"};
  const std::optional<train::ChatStyle> style = train::recognize_template(own, bytes);
  if (!style) throw InvalidData{"the template has no known format: " + train::template_excerpt(own)};
  const train::ChatText chat =
      train::write_chat(*style, {{"user", "Hello"}, {"assistant", "Hi"}}, {}, /*add_prompt=*/false);
  insist(chat.answers.size() == 1 && train::find_invalid_utf8(chat.text) == std::string::npos,
         "a template that is recognized writes a conversation in UTF-8");
}

}  // namespace troupe::fuzz
