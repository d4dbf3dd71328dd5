#include "chat/jinja_scanner.hpp"

#include <troupe/datasets/text.hpp>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <span>

namespace troupe::train {
namespace {

constexpr std::string_view jinja_space = " \t\r\n";

struct JinjaToken {
  enum class Kind : std::uint8_t { String, Word, Sign };

  Kind kind = Kind::Sign;
  std::string text;

  [[nodiscard]] bool is_word(std::string_view word) const { return kind == Kind::Word && text == word; }
  [[nodiscard]] bool is_sign_in(std::string_view signs) const {
    return kind == Kind::Sign && signs.find(text) != std::string_view::npos;
  }
};

/// Reads what follows a backslash in a string.
void take_jinja_escape(std::string_view& rest, std::string& text) {
  constexpr std::string_view letters = "nrtbf\\'\"";
  constexpr std::string_view meanings = "\n\r\t\b\f\\'\"";
  if (const std::size_t known = letters.find(rest[0]); known != std::string_view::npos) {
    text += meanings[known];
    rest.remove_prefix(1);
    return;
  }
  std::uint16_t code = 0;
  if (rest[0] == 'u' && rest.size() > 5 && std::from_chars(&rest[1], &rest[5], code, 16).ptr == &rest[5] &&
      (code < 0xD800 || code > 0xDFFF)) {
    datasets::append_utf8(text, code);
    rest.remove_prefix(5);
    return;
  }
  text += '\\';
}

/// Reads one token from `rest`, which does not begin with white space.
JinjaToken take_jinja_token(std::string_view& rest) {
  const auto take = [&](std::size_t length) {
    const std::string_view taken = rest.substr(0, length);
    rest.remove_prefix(taken.size());
    return taken;
  };
  const auto in_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  if (in_word(rest[0]))
    return {JinjaToken::Kind::Word,
            std::string{take(std::ranges::find_if_not(rest, in_word) - rest.begin())}};
  if (rest[0] != '\'' && rest[0] != '"') return {JinjaToken::Kind::Sign, std::string{take(1)}};
  const std::string_view quote = take(1);
  std::string text;
  for (std::string_view next = take(1); !next.empty() && next != quote; next = take(1)) {
    if (next == "\\" && !rest.empty()) {
      take_jinja_escape(rest, text);
    } else {
      text += next;
    }
  }
  return {JinjaToken::Kind::String, std::move(text)};
}

/// Reads the tokens of a tag, and its `closing` mark.
std::vector<JinjaToken> take_jinja_tag(std::string_view& rest, std::string_view closing) {
  std::vector<JinjaToken> tokens;
  std::ptrdiff_t open_braces = 0;
  while (true) {
    rest.remove_prefix(std::min(rest.find_first_not_of(jinja_space), rest.size()));
    if (rest.empty() || (open_braces <= 0 && rest.starts_with(closing))) break;
    tokens.push_back(take_jinja_token(rest));
    if (tokens.back().is_sign_in("{")) ++open_braces;
    if (tokens.back().is_sign_in("}")) --open_braces;
  }
  rest.remove_prefix(std::min(closing.size(), rest.size()));
  return tokens;
}

/// The index of the bracket that closes the one at `open`.
std::size_t closing_bracket(std::span<const JinjaToken> tokens, std::size_t open) {
  std::size_t depth = 0;
  for (std::size_t at = open; at < tokens.size(); ++at) {
    if (tokens[at].is_sign_in("([{")) ++depth;
    if (tokens[at].is_sign_in(")]}") && --depth == 0) return at;
  }
  return tokens.size();
}

std::string text_of_word(const std::string& word) {
  if (word == "bos_token") return "<s>";
  if (word == "eos_token") return "</s>";
  return word == "raise_exception" ? "" : std::string{any_value};
}

std::string text_of_expression(std::span<const JinjaToken> tokens) {
  std::string text;
  bool in_condition = false;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const JinjaToken& token = tokens[at];
    const bool is_call = token.is_sign_in("(") && at > 0 && tokens[at - 1].kind == JinjaToken::Kind::Word;
    const bool is_compared = at > 0 && tokens[at - 1].is_sign_in("=");
    if (is_call || token.is_sign_in("[{")) {
      at = closing_bracket(tokens, at);  // Arguments and subscripts are not written.
    } else if (token.is_word("if") || token.is_word("else")) {
      in_condition = token.is_word("if");
    } else if (!in_condition && !is_compared && token.kind != JinjaToken::Kind::Sign) {
      append_scanned_text(text, token.kind == JinjaToken::Kind::Word ? text_of_word(token.text) : token.text);
    }
  }
  return text;
}

void add_tag_to(JinjaScan& scan, std::span<const JinjaToken> tokens, bool is_printed) {
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (tokens[at].kind == JinjaToken::Kind::String) scan.literals.push_back(tokens[at].text);
    if (tokens[at].kind == JinjaToken::Kind::Word) scan.words.insert(tokens[at].text);
    if (tokens[at].is_word("strip") && at + 2 < tokens.size() && tokens[at + 2].is_sign_in(")"))
      scan.words.insert("trim");
  }
  if (is_printed) {
    scan.printed.push_back(text_of_expression(tokens));
    return;
  }
  if (!tokens.empty() && tokens[0].is_sign_in("-+")) tokens = tokens.subspan(1);
  const auto equals =
      std::ranges::find_if(tokens, [](const JinjaToken& token) { return token.is_sign_in("="); });
  if (equals == tokens.end() || !tokens[0].is_word("set")) return;
  scan.assigned.emplace_back(std::prev(equals)->text, text_of_expression({std::next(equals), tokens.end()}));
}

std::size_t find_jinja_tag(std::string_view text) {
  std::size_t at = text.find('{');
  while (at != std::string_view::npos && text.substr(at + 1, 1).find_first_of("{%#") != 0)
    at = text.find('{', at + 1);
  return std::min(at, text.size());
}

/// The text before a tag, without the white space that Jinja removes when transformers runs it.
std::string_view text_before_tag(std::string_view text, std::string_view tag) {
  if (tag.empty()) return text.substr(0, text.size() - (text.ends_with('\n') ? 1 : 0));
  if (tag.substr(2, 1) == "-") return text.substr(0, text.find_last_not_of(jinja_space) + 1);
  const std::string_view unindented = text.substr(0, text.find_last_not_of(" \t") + 1);
  return tag[1] != '{' && (unindented.empty() || unindented.ends_with('\n')) ? unindented : text;
}

}  // namespace

void append_scanned_text(std::string& text, std::string_view more) {
  if (text.ends_with(any_value) && more.starts_with(any_value)) more.remove_prefix(1);
  text += more;
}

JinjaScan::JinjaScan(std::string_view jinja) {
  std::string_view rest = jinja;
  while (!rest.empty()) {
    const std::size_t tag = find_jinja_tag(rest);
    if (const std::string_view text = text_before_tag(rest.substr(0, tag), rest.substr(tag)); !text.empty()) {
      printed.emplace_back(text);
      literals.emplace_back(text);
    }
    if (tag == rest.size()) break;
    const char kind = rest[tag + 1];
    rest.remove_prefix(tag + 2);
    if (kind == '#') {
      rest.remove_prefix(std::min(rest.find("#}"), rest.size()));
      rest.remove_prefix(std::min<std::size_t>(2, rest.size()));
    } else {
      add_tag_to(*this, take_jinja_tag(rest, kind == '{' ? "}}" : "%}"), kind == '{');
    }
    const std::string_view taken = jinja.substr(0, jinja.size() - rest.size());
    if (taken.size() > 2 && taken[taken.size() - 3] == '-') {
      rest.remove_prefix(std::min(rest.find_first_not_of(jinja_space), rest.size()));
    } else if (kind != '{' && rest.starts_with('\n')) {
      rest.remove_prefix(1);
    }
  }
}

}  // namespace troupe::train
