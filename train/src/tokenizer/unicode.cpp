#include "tokenizer/unicode.hpp"

#include <troupe/datasets/text.hpp>
#include <troupe/runtime/error.hpp>

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

namespace troupe::train {
namespace {

/// The characters with Unicode's White_Space property.
constexpr auto white_space_characters = std::to_array<std::string_view>(
    {" ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\xC2\x85", "\u00A0", "\u1680",
     "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",   "\u2007", "\u2008",
     "\u2009", "\u200A", "\u2028", "\u2029", "\u202F", "\u205F", "\u3000"});

/// How many of the invalid `bytes` one U+FFFD stands for: as many as could begin a character, or else one.
std::size_t broken_character_length(std::string_view bytes) {
  for (std::size_t length = std::min<std::size_t>(bytes.size(), 3); length > 1; --length) {
    if (datasets::utf8_length(std::string{bytes.substr(0, length)} + "\x80\x80") != 0) return length;
  }
  return 1;
}

std::string composed_by_utf8proc(std::string_view text) {
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner{bytes, &std::free};
  if (length < 0) throw InvalidData{std::string{"cannot normalize the text: "} + utf8proc_errmsg(length)};
  return {reinterpret_cast<const char*>(bytes), static_cast<std::size_t>(length)};
}

}  // namespace

std::size_t find_invalid_utf8(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    const bool ascii = static_cast<unsigned char>(bytes[at]) < 0x80;
    const std::size_t length = ascii ? 1 : datasets::utf8_length(bytes.substr(at));
    if (length == 0) return at;
    at += length;
  }
  return std::string_view::npos;
}

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  for (std::size_t at = 0; (at = find_invalid_utf8(bytes)) != std::string_view::npos;) {
    text.append(bytes.substr(0, at)).append("\uFFFD");
    bytes.remove_prefix(at + broken_character_length(bytes.substr(at)));
  }
  return text.append(bytes);
}

std::string to_nfc(std::string_view text) {
  // Characters below U+0300 are composed already, and none of their bytes reaches 0xCC.
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0xCC; })) return std::string{text};
  // utf8proc 2.8 deletes a U+11A7 that follows a Hangul syllable. Nothing composes with it, so the text can
  // be cut before each one.
  std::string composed;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find("\u11A7", 1));
    composed += composed_by_utf8proc(part);
    text.remove_prefix(part.size());
  }
  return composed;
}

std::size_t leading_space_bytes(std::string_view text) {
  std::string_view rest = text;
  while (true) {
    const auto* space = std::ranges::find_if(white_space_characters,
                                             [&](std::string_view one) { return rest.starts_with(one); });
    if (space == white_space_characters.end()) return text.size() - rest.size();
    rest.remove_prefix(space->size());
  }
}

std::size_t trailing_space_bytes(std::string_view text) {
  std::string_view rest = text;
  while (true) {
    const auto* space = std::ranges::find_if(white_space_characters,
                                             [&](std::string_view one) { return rest.ends_with(one); });
    if (space == white_space_characters.end()) return text.size() - rest.size();
    rest.remove_suffix(space->size());
  }
}

std::string_view python_strip(std::string_view text) {
  // Python also counts the four ASCII separators as white space.
  const auto is_separator = [](char letter) { return letter >= '\x1C' && letter <= '\x1F'; };
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    text.remove_prefix(leading_space_bytes(text));
    text.remove_suffix(trailing_space_bytes(text));
    if (!text.empty() && is_separator(text.front())) text.remove_prefix(1);
    if (!text.empty() && is_separator(text.back())) text.remove_suffix(1);
  }
  return text;
}

std::string with_replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace troupe::train
