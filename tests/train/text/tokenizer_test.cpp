#include <troupe/runtime/error.hpp>
#include <troupe/train/tokenizer.hpp>

#include "tokenizer/word_splitter.hpp"

#include <catch2/catch.hpp>

namespace troupe::train {
namespace {

using Ids = std::vector<std::int32_t>;

std::string small_tokenizer(const std::string& merges, const std::string& splitter = "ByteLevel") {
  return R"({"added_tokens": [{"id": 9, "content": "<end>"}], "pre_tokenizer": {"type": ")" + splitter +
         R"("}, "model": {"vocab": {"a": 0, "b": 1, "Ġ": 2, "aa": 3, "ab": 4, "Ġab": 5, "aab": 6}, "merges": )" +
         merges + "}}";
}

TEST_CASE("the byte tokenizer's ids are the bytes") {
  const Tokenizer bytes{Tokenizer::bytes_json(), "bytes"};
  const Ids ids{'a', ' ', 0xC3, 0xA9, '\n', 0xC2, 0xAD};
  CHECK(bytes.encode("a é\n\u00AD") == ids);
  CHECK(bytes.decode(ids) == "a é\n\u00AD");
  CHECK(bytes.decode(Ids{0xC3, 'x', 300}) == "\uFFFDx\uFFFD");
  CHECK_THROWS_AS(bytes.encode("\xFF"), InvalidData);
}

TEST_CASE("merges apply best first, within words, in either spelling") {
  const Tokenizer tokenizer{small_tokenizer(GENERATE(as<std::string>{}, R"(["a b", "a a", "Ġ ab"])",
                                                     R"([["a", "b"], ["a", "a"], ["Ġ", "ab"]])")),
                            "small.json"};
  CHECK(tokenizer.encode("aab") == Ids{0, 4});
  CHECK(tokenizer.encode("aaa") == Ids{3, 0});
  CHECK(tokenizer.encode("a ab<end>b") == Ids{0, 5, 9, 1});
  CHECK(tokenizer.decode(Ids{0, 5, 9, 1}) == "a ab<end>b");
  CHECK(tokenizer.encode(std::string(20'000, 'a')) == Ids(10'000, 3));
  CHECK_THROWS_WITH(tokenizer.encode("c"), "small.json has no token for the byte 99");
}

TEST_CASE("text is split into words as GPT-2 splits it") {
  std::vector<std::string> words;
  WordSplitter splitter;
  splitter.add(gpt2_word_pattern);
  splitter.for_each_word("She'll pay 12€ for  thé\n\n世界!",
                         [&](std::string_view word) { words.emplace_back(word); });
  CHECK(words == std::vector<std::string>{"She", "'ll", " pay", " 12", "€", " for", " ", " thé", "\n", "\n",
                                          "世界", "!"});
}

/// Merges that would cross any cut, and a word that no merge leads to.
std::string staged_tokenizer(const std::string& stage, const std::string& more = "",
                             bool ignore_merges = false) {
  return R"({"added_tokens": [{"id": 9, "content": "<s>"}], )" + more +
         R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [)" + stage +
         R"(, {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}, "model": {"ignore_merges": )" +
         (ignore_merges ? "true" : "false") +
         R"(, "vocab": {"1": 0, "a": 1, ".": 2, "11": 3, "a1": 4, "a.": 5, "111": 6}, "merges": ["a 1", "1 1", "a ."]}})";
}

constexpr const char* three_digits =
    R"({"type": "Split", "pattern": {"Regex": "\\p{N}{1,3}"}, "behavior": "Isolated"})";

TEST_CASE("Digits and Split stages cut the text, and what lies between matches is kept") {
  const auto encode = [](const std::string& stage) {
    return Tokenizer{staged_tokenizer(stage), "t.json"}.encode("a1111a.");
  };
  CHECK(encode(R"({"type": "Digits", "individual_digits": true})") == Ids{1, 0, 0, 0, 0, 5});
  CHECK(encode(R"({"type": "Digits", "individual_digits": false})") == Ids{1, 3, 3, 5});
  CHECK(encode(three_digits) == Ids{1, 3, 0, 0, 5});
  CHECK(encode(R"({"type": "Split", "pattern": {"String": "."}, "behavior": "Isolated"})") ==
        Ids{4, 3, 0, 1, 2});
  CHECK_THROWS_WITH(encode(R"({"type": "Whitespace"})"),
                    Catch::Contains(R"(pretokenizers[0].type is "Whitespace")"));
  CHECK_THROWS_WITH(encode(R"({"type": "Split", "behavior": "Removed"})"),
                    Catch::Contains(R"(behavior is "Removed")"));
  CHECK_THROWS_WITH(encode(R"({"type": "Split", "pattern": {"Regex": "("}})"),
                    Catch::Contains("missing closing parenthesis"));
}

TEST_CASE("with ignore_merges, a word of the vocabulary is one token") {
  CHECK(Tokenizer{staged_tokenizer(three_digits, "", true), "t.json"}.encode("11111") == Ids{6, 3});
}

TEST_CASE("start tokens come before a prompt, once") {
  const auto with_template = [](const std::string& single) {
    return Tokenizer{staged_tokenizer(three_digits, R"("post_processor": {"type": "Sequence", "processors": [
        {"type": "ByteLevel"}, {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [9]}}, "single": [)" +
                                                        single + "]}]},"),
                     "t.json"};
  };
  const Tokenizer tokenizer = with_template(R"({"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}})");
  CHECK(tokenizer.encode("a") == Ids{1});
  CHECK(tokenizer.encode_prompt("a") == Ids{9, 1});
  CHECK(tokenizer.encode_prompt("<s>a") == Ids{9, 1});
  CHECK(tokenizer.added_token("<s>") == 9);
  CHECK(!tokenizer.added_token("a"));
  CHECK_THROWS_WITH(with_template(R"({"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<s>"}})"),
                    Catch::Contains("tokens after it are not supported"));
}

TEST_CASE("another kind of tokenizer is refused by name") {
  CHECK_THROWS_WITH(Tokenizer(small_tokenizer("[]", "Metaspace"), "small.json"),
                    R"(small.json: pre_tokenizer.type is "Metaspace"; only "ByteLevel" is supported)");
  CHECK_THROWS_WITH(Tokenizer(small_tokenizer(R"(["b a"])"), "small.json"),
                    Catch::Contains("model.merges[0] is \"b a\""));
}

}  // namespace
}  // namespace troupe::train
