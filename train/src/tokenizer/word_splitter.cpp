#include "tokenizer/word_splitter.hpp"

#include <troupe/runtime/error.hpp>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

namespace troupe::train {
namespace {

/// Spells out \s and \S: PCRE2's own would take U+180E, which Unicode no longer counts as white space.
std::string with_unicode_spaces(std::string_view pattern) {
  const std::string spaces = R"(\t-\r\x85\p{Z})";
  std::string result;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(item.size());
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == "\\s") {
      result += in_class ? spaces : "[" + spaces + "]";
    } else if (item == "\\S" && !in_class) {
      result += "[^" + spaces + "]";
    } else {
      result += item;
    }
  }
  return result;
}

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

class WordSplitter::Pattern {
 public:
  explicit Pattern(const std::string& pattern) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                              &offset, nullptr));
    if (!code_) throw InvalidArgument{pcre2_message(error)};
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Without it, matching is only slower.
  }

  /// Where the next match from `from` on begins and ends: both at the text's end if there is none.
  [[nodiscard]] std::pair<std::size_t, std::size_t> find(std::string_view text, std::size_t from) const {
    thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match{
        pcre2_match_data_create(1, nullptr), &pcre2_match_data_free};
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
    if (status < 0) throw InvalidData{"cannot split text into words: " + pcre2_message(status)};
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    return {bounds[0], bounds[1]};
  }

 private:
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, &pcre2_code_free};
};

void WordSplitter::add(std::string_view pattern) {
  patterns_.push_back(std::make_shared<const Pattern>(with_unicode_spaces(pattern)));
}

void WordSplitter::for_each_word(std::string_view text, const Visitor& visit) const { split(0, text, visit); }

void WordSplitter::split(std::size_t level, std::string_view text, const Visitor& visit) const {
  if (level == patterns_.size()) {
    if (!text.empty()) visit(text);
    return;
  }
  for (std::size_t at = 0; at < text.size();) {
    const auto [begin, end] = patterns_[level]->find(text, at);
    split(level + 1, text.substr(at, begin - at), visit);
    split(level + 1, text.substr(begin, end - begin), visit);
    at = end;
  }
}

}  // namespace troupe::train
