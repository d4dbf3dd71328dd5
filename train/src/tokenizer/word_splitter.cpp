#include "tokenizer/word_splitter.hpp"

#include <troupe/runtime/error.hpp>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <string>

namespace troupe::train {
namespace {

const pcre2_code* word_pattern() {
  // GPT-2's pattern. PCRE2's \s would also take U+180E, which Unicode no longer counts as white space.
  static constexpr std::string_view pattern =
      R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\t-\r\x85\p{Z}\p{L}\p{N}]+)"
      R"(|[\t-\r\x85\p{Z}]+(?![^\t-\r\x85\p{Z}])|[\t-\r\x85\p{Z}]+)";
  static const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> compiled = [] {
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                     PCRE2_UTF | PCRE2_ANCHORED, &error, &offset, nullptr);
    if (code == nullptr)
      throw Unsupported{"this PCRE2 cannot match Unicode text (error " + std::to_string(error) + ")"};
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Without it, matching is only slower.
    return std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)>{code, &pcre2_code_free};
  }();
  return compiled.get();
}

}  // namespace

void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit) {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match{
      pcre2_match_data_create(1, nullptr), &pcre2_match_data_free};
  while (!text.empty()) {
    const int status = pcre2_match(word_pattern(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                   PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (status < 0)
      throw InternalError{"cannot split text into words: PCRE2 error " + std::to_string(status)};
    const std::size_t length = pcre2_get_ovector_pointer(match.get())[1];
    visit(text.substr(0, length));
    text.remove_prefix(length);
  }
}

}  // namespace troupe::train
