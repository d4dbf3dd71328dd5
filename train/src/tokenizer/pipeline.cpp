#include "tokenizer/pipeline.hpp"

#include <troupe/datasets/text.hpp>

#include <cctype>

namespace troupe::train {
namespace {

constexpr std::size_t most_stages = 64;
constexpr std::size_t most_start_tokens = 1024;
constexpr std::size_t most_growth = 256;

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

std::vector<JsonField> stages_of(const JsonField& field, const std::string& list) {
  if (field["type"].text() != "Sequence") return {field};
  std::vector<JsonField> stages = field[list].items();
  if (stages.empty() || stages.size() > most_stages) field[list].refuse("a list of 1 to 64 stages");
  return stages;
}

void refuse_stage(const JsonField& stage, std::string_view supported) {
  try {
    stage["type"].refuse("one of " + std::string{supported} + ", the only stages supported there");
  } catch (const InvalidData& error) {
    throw Unsupported{error.what()};
  }
}

PreTokenizer read_pre_tokenizer(const JsonField& field) {
  std::vector<JsonField> stages = stages_of(field, "pretokenizers");
  const JsonField last = stages.back();
  stages.pop_back();
  if (stages.empty() && last["type"].text() == "Metaspace") return {.metaspace = read_metaspace(last)};
  if (stages.empty() && last["type"].text() != "ByteLevel")
    refuse_stage(last, R"("ByteLevel" and "Metaspace")");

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
  if (last.flag_or("use_regex", true)) splitter.add(gpt2_word_pattern);
  return {.byte_level = true, .splitter = std::move(splitter)};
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

Metaspace read_metaspace(const JsonField& stage) {
  Metaspace metaspace{.mark = read_character(stage["replacement"]), .split = stage.flag_or("split", true)};
  const std::string scheme = stage.text_or("prepend_scheme", "always");
  if (scheme == "never" || !stage.flag_or("add_prefix_space", true)) {
    metaspace.prepend = PrependScheme::Never;
  } else if (scheme == "first") {
    metaspace.prepend = PrependScheme::First;
  } else if (scheme != "always") {
    stage["prepend_scheme"].refuse(R"("always", "first" or "never")");
  }
  return metaspace;
}

std::string read_replaced_text(const JsonField& stage) {
  const JsonField pattern = stage["pattern"];
  if (!pattern.has("String") || pattern["String"].text().empty())
    pattern.refuse(R"(a "String" that is not empty; a "Regex" is not supported here)");
  return pattern["String"].text();
}

std::string read_character(const JsonField& field) {
  const std::string& text = field.text();
  if (text.empty() || datasets::utf8_length(text) != text.size()) field.refuse("one character");
  return text;
}

std::string ExpansionLimit::admit(const JsonField& inserted) {
  factor_ *= std::max<std::size_t>(inserted.text().size(), 1);
  if (factor_ > most_growth) inserted.refuse("shorter; the stages may lengthen a text at most 256 times");
  return inserted.text();
}

std::int32_t read_token_id(const JsonField& field) {
  if (field.count() > INT32_MAX) field.refuse("a token id");
  return static_cast<std::int32_t>(field.count());
}

}  // namespace troupe::train
