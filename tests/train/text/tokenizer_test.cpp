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
  CHECK(bytes.decode(Ids{0xF0, 0x9F, 0x99, 'x', 0xE0, 0x80}) == "\uFFFDx\uFFFD\uFFFD");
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
}

TEST_CASE("a byte that has no token is dropped, and a warning names it") {
  const Tokenizer tokenizer{small_tokenizer(R"(["a b"])"), "small.json"};
  CHECK(tokenizer.encode("ab\x04"
                         "ba") == Ids{4, 1, 0});
  CHECK_THAT(tokenizer.drop_warning("ab\x04").value(),
             Catch::StartsWith("small.json has no token for the byte 0x04"));
  CHECK(!tokenizer.drop_warning("ab<end>"));
  CHECK(!Tokenizer{Tokenizer::bytes_json(), "bytes"}.may_drop());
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

TEST_CASE("the NFC normalizer composes characters") {
  const Tokenizer tokenizer{R"({"normalizer": {"type": "NFC"},)" + Tokenizer::bytes_json().substr(1),
                            "t.json"};
  const auto normalized = [&](std::string_view text) { return tokenizer.decode(tokenizer.encode(text)); };
  CHECK(normalized("e\u0301 \u212B \u1112\u1161\u11AB") == "\u00E9 \u00C5 \uD55C");
  CHECK(normalized("\uAC00\u11A7") == "\uAC00\u11A7");
}

/// A vocabulary in SentencePiece's spelling, in which only the bytes of a line end and of é have tokens.
Tokenizer sentencepiece(const std::string& stages, const std::string& token_options = R"("special": true)") {
  return {"{" + stages + R"(, "added_tokens": [{"id": 1, "content": "<s>", )" + token_options + R"(}],
      "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
          {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
      "model": {"byte_fallback": true, "unk_token": "<unk>", "fuse_unk": true, "merges": ["▁ a", "▁ ▁"],
          "vocab": {"<unk>": 0, "<s>": 1, "▁": 2, "a": 3, "▁a": 4, "▁▁": 5, "<0x0A>": 6, "<0xC3>": 7, "<0xA9>": 8,
                    "<": 9, "s": 10, ">": 11}}})",
          "t.json"};
}

constexpr const char* legacy_normalizer = R"("normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})";

std::string metaspace(const std::string& scheme, const std::string& split = "false") {
  return R"("pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": ")" + scheme +
         R"(", "split": )" + split + "}";
}

TEST_CASE("each form of SentencePiece puts a space before its own stretches of text") {
  CHECK(sentencepiece(legacy_normalizer).encode("a<s>a<s> a") == Ids{4, 1, 4, 1, 2, 4});
  CHECK(sentencepiece(metaspace("always")).encode("a<s>a<s> a") == Ids{4, 1, 4, 1, 4});
  CHECK(sentencepiece(metaspace("first")).encode("a<s>a<s> a") == Ids{4, 1, 3, 1, 4});
  CHECK(sentencepiece(metaspace("never")).encode("a<s>a<s> a") == Ids{3, 1, 3, 1, 4});
  CHECK(sentencepiece(metaspace("first")).encode("a   a") == Ids{4, 5, 4});
  CHECK(sentencepiece(metaspace("first", "true")).encode("a   a") == Ids{4, 2, 2, 4});
}

TEST_CASE("a continuation gains no space when it is encoded, and loses none when it is decoded") {
  const Tokenizer tokenizer = sentencepiece(GENERATE(std::string{legacy_normalizer}, metaspace("first")));
  CHECK(tokenizer.encode(" a\n", {.continues = true}) == Ids{4, 6});
  CHECK(tokenizer.encode("\n", {.continues = true}) == Ids{6});
  CHECK(tokenizer.decode(Ids{4, 4}) == "a a");
  CHECK(tokenizer.decode_continuation(Ids{4, 4}) == " a a");
}

TEST_CASE("a character without a token falls back to its bytes, and then to the unknown token") {
  const Tokenizer tokenizer = sentencepiece(legacy_normalizer);
  CHECK(tokenizer.encode("aé\na世界a") == Ids{4, 7, 8, 6, 3, 0, 3});
  CHECK(tokenizer.decode(Ids{4, 7, 8, 6}) == "aé\n");
  CHECK(tokenizer.decode(Ids{4, 6, 7, 3}) == "a\uFFFD\uFFFDa");
  CHECK(!tokenizer.may_drop());
}

TEST_CASE("an added token may take the spaces beside it, or be found after normalizing") {
  CHECK(sentencepiece(metaspace("first"), R"("lstrip": true)").encode("a \n<s> a") == Ids{4, 1, 4});
  CHECK(sentencepiece(metaspace("first"), R"("rstrip": true)").encode("a <s>\u00A0 a") == Ids{4, 2, 1, 3});
  CHECK(sentencepiece(legacy_normalizer, R"("normalized": true)").encode("<s>a<s> <s>") ==
        Ids{1, 3, 9, 10, 11, 1});
}

TEST_CASE("a special token in a literal range stays text") {
  const EncodeOptions second{.literal = {{3, 7}}};
  CHECK(sentencepiece(metaspace("first")).encode("<s> <s> <s>", second) == Ids{1, 2, 9, 10, 11, 2, 1});
  CHECK(sentencepiece(legacy_normalizer, R"("normalized": true)").encode("<s> <s> <s>", second) ==
        Ids{1, 2, 9, 10, 11, 1});
  const Tokenizer ordinary = sentencepiece(metaspace("first"), R"("special": false)");
  CHECK(ordinary.encode("<s> <s>", second) == Ids{1, 2, 1});
  CHECK(ordinary.encode("<s> <s>", {.literal = second.literal, .also_special = {1}}) == Ids{1, 2, 9, 10, 11});
}

TEST_CASE("another kind of tokenizer is refused by name") {
  CHECK_THROWS_WITH(Tokenizer(small_tokenizer("[]", "Whitespace"), "small.json"),
                    Catch::StartsWith(R"(small.json: pre_tokenizer.type is "Whitespace")"));
  CHECK_THROWS_WITH(sentencepiece(R"("normalizer": {"type": "NFKC"})"),
                    Catch::Contains(R"(normalizer.type is "NFKC")"));
  CHECK_THROWS_AS(sentencepiece(R"("normalizer": {"type": "Lowercase"})"), Unsupported);
  const std::string tenfold = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aaaaaaaaaa"})";
  CHECK_THROWS_WITH(sentencepiece(R"("normalizer": {"type": "Sequence", "normalizers": [)" + tenfold + "," +
                                  tenfold + "," + tenfold + "]}"),
                    Catch::Contains("at most 256 times"));
  CHECK_THROWS_WITH(Tokenizer(small_tokenizer(R"(["b a"])"), "small.json"),
                    Catch::Contains("model.merges[0] is \"b a\""));
  CHECK_THROWS_WITH(Tokenizer(small_tokenizer(R"([["a", "a", "b"]])"), "small.json"),
                    Catch::EndsWith("it must be a list of two tokens"));
}

}  // namespace
}  // namespace troupe::train
