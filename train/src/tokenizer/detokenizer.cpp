#include "tokenizer/detokenizer.hpp"

#include "tokenizer/pipeline.hpp"
#include "tokenizer/unicode.hpp"

#include <fmt/format.h>

#include <charconv>
#include <optional>

namespace troupe::train {
namespace {

/// The byte that a token such as <0x0A> stands for.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

/// Joins each run of byte tokens. If a run is not UTF-8, every byte of it becomes U+FFFD.
std::vector<std::string> with_bytes_joined(std::vector<std::string> tokens) {
  std::vector<std::string> joined;
  std::string run;
  const auto end_run = [&] {
    if (find_invalid_utf8(run) != std::string::npos) {
      joined.insert(joined.end(), run.size(), "\uFFFD");
    } else if (!run.empty()) {
      joined.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = fallback_byte(token)) {
      run += *byte;
    } else {
      end_run();
      joined.push_back(std::move(token));
    }
  }
  end_run();
  return joined;
}

void strip_from_start(std::vector<std::string>& tokens, const std::string& character, std::size_t most) {
  for (std::string& token : tokens) {
    for (std::size_t count = 0; count < most && token.starts_with(character); ++count)
      token.erase(0, character.size());
  }
}

}  // namespace

Detokenizer::Detokenizer(const JsonField& field) {
  ExpansionLimit expansion_limit;
  for (const JsonField& stage : stages_of(field, "decoders")) {
    const std::string& type = stage["type"].text();
    if (type == "Replace") {
      stages_.push_back({Kind::Replace, read_replaced_text(stage), expansion_limit.admit(stage["content"])});
    } else if (type == "ByteFallback") {
      stages_.push_back({.kind = Kind::ByteFallback});
    } else if (type == "Fuse") {
      stages_.push_back({.kind = Kind::Fuse});
    } else if (type == "Strip") {
      stage.only_supports("stop", 0);
      stages_.push_back({Kind::Strip, read_character(stage["content"]), "", stage["start"].count()});
    } else if (type == "Metaspace") {
      const Metaspace metaspace = read_metaspace(stage);
      stages_.push_back(
          {Kind::Metaspace, metaspace.mark, metaspace.prepend == PrependScheme::Never ? " " : ""});
    } else {
      refuse_stage(stage, R"("Replace", "ByteFallback", "Fuse", "Strip" and "Metaspace")");
    }
  }
}

std::string Detokenizer::apply(std::vector<std::string> tokens, bool continues) const {
  if (tokens.empty()) return "";
  if (stages_.empty()) return fmt::format("{}{}", continues ? " " : "", fmt::join(tokens, " "));
  bool fused = false;
  for (const Stage& stage : stages_) {
    switch (stage.kind) {
      case Kind::Replace:
        for (std::string& token : tokens) token = with_replaced(token, stage.pattern, stage.content);
        break;
      case Kind::ByteFallback:
        tokens = with_bytes_joined(std::move(tokens));
        break;
      case Kind::Fuse:
        tokens = {fmt::format("{}", fmt::join(tokens, ""))};
        fused = true;
        break;
      case Kind::Strip:  // After Fuse it strips the start of the text, and otherwise that of every token.
        if (!fused || !continues) strip_from_start(tokens, stage.pattern, stage.most_stripped);
        break;
      case Kind::Metaspace:
        if (!continues) tokens[0] = with_replaced(tokens[0], stage.pattern, stage.content);
        for (std::string& token : tokens) token = with_replaced(token, stage.pattern, " ");
        break;
    }
  }
  return fmt::format("{}", fmt::join(tokens, ""));
}

}  // namespace troupe::train
