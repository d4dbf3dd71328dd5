#include "tokenizer/pipeline.hpp"

#include <cctype>

namespace troupe::train {
namespace {

constexpr std::size_t most_stages = 64;
constexpr std::size_t most_start_tokens = 1024;

/// A Sequence's stages, or else the one stage that `field` is.
std::vector<JsonField> stages_of(const JsonField& field, const std::string& list) {
  if (field["type"].text() != "Sequence") return {field};
  std::vector<JsonField> stages = field[list].items();
  if (stages.empty() || stages.size() > most_stages) field[list].refuse("a list of 1 to 64 stages");
  return stages;
}

std::string literal_pattern(const std::string& text) {
  std::string pattern;
  for (const char letter : text) {
    if (std::ispunct(static_cast<unsigned char>(letter)) != 0) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

void add_split(const JsonField& stage, WordSplitter& splitter) {
  stage.only_supports("behavior", "Isolated");
  stage.only_supports("invert", false);
  const JsonField pattern = stage["pattern"];
  try {
    splitter.add(pattern.has("String") ? literal_pattern(pattern["String"].text()) : pattern["Regex"].text());
  } catch (const InvalidArgument& error) {
    pattern.refuse(std::string{"a regular expression that PCRE2 reads: "} + error.what());
  }
}

}  // namespace

WordSplitter read_pre_tokenizer(const JsonField& field) {
  if (!field.has("type")) field.refuse("ByteLevel");
  std::vector<JsonField> stages = stages_of(field, "pretokenizers");
  const JsonField last = stages.back();
  stages.pop_back();

  WordSplitter splitter;
  for (const JsonField& stage : stages) {
    if (stage["type"].text() == "Digits") {
      splitter.add(stage["individual_digits"].flag() ? R"(\p{N})" : R"(\p{N}+)");
    } else if (stage["type"].text() == "Split") {
      add_split(stage, splitter);
    } else {
      stage["type"].refuse(R"("Digits" or "Split", the only stages supported before "ByteLevel")");
    }
  }
  last.only_supports("type", "ByteLevel");
  last.only_supports("add_prefix_space", false);
  if (!last.has("use_regex") || last["use_regex"].flag()) splitter.add(gpt2_word_pattern);
  return splitter;
}

std::vector<std::int32_t> read_post_processor(const JsonField& field) {
  std::vector<std::int32_t> start;
  for (const JsonField& stage : stages_of(field, "processors")) {
    if (stage["type"].text() == "ByteLevel") continue;  // It only moves offsets.
    stage.only_supports("type", "TemplateProcessing");
    std::vector<JsonField> pieces = stage["single"].items();
    if (pieces.empty() || !pieces.back().has("Sequence")) {
      stage["single"].refuse("a template that ends with the text; tokens after it are not supported");
    }
    pieces.pop_back();
    std::vector<std::int32_t> added;
    for (const JsonField& piece : pieces) {
      const JsonField ids = stage["special_tokens"][piece["SpecialToken"]["id"].text()]["ids"];
      std::ranges::transform(ids.items(), std::back_inserter(added), read_token_id);
      if (start.size() + added.size() > most_start_tokens)
        stage["single"].refuse("a template that puts at most 1024 tokens before the text");
    }
    start.insert(start.begin(), added.begin(), added.end());
  }
  return start;
}

std::int32_t read_token_id(const JsonField& field) {
  if (field.count() > INT32_MAX) field.refuse("a token id");
  return static_cast<std::int32_t>(field.count());
}

}  // namespace troupe::train
