// Instrument: train/src/tokenizer/*.cpp train/src/files/json.cpp

#include <troupe/train/tokenizer.hpp>

#include "files/json.hpp"
#include "targets.hpp"
#include "tokenizer/unicode.hpp"

namespace troupe::fuzz {
namespace {

/// Whether a tokenizer.json has none of the settings that change text on purpose.
bool keeps_text(std::string_view json) {
  const train::Json root = train::JsonField::parse(json, "tokenizer.json");
  const train::JsonField file{root, "tokenizer.json"};
  const std::string settings = root.dump();
  return !file.has("normalizer") && !file["model"].has("unk_token") && file.has("pre_tokenizer") &&
         settings.find("Metaspace") == std::string::npos &&
         settings.find("strip\":true") == std::string::npos;
}

}  // namespace

/// A tokenizer.json, a zero byte, and a text.
void tokenizer(std::string_view input) {
  const std::string_view json = take_piece(input);
  const train::Tokenizer tokenizer{json, "tokenizer.json"};
  const std::string decoded = tokenizer.decode(tokenizer.encode(input));
  insist(train::find_invalid_utf8(decoded) == std::string::npos, "decoded text is UTF-8");
  insist(decoded == input || tokenizer.drop_warning(input) || !keeps_text(json),
         "a text survives being encoded and decoded");
  insist(tokenizer.encode_prompt(input).size() >= tokenizer.start_tokens().size(), "a prompt has its start");
}

}  // namespace troupe::fuzz
