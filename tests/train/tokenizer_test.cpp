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
  for_each_word("She'll pay 12€ for  thé\n\n世界!", [&](std::string_view word) { words.emplace_back(word); });
  CHECK(words == std::vector<std::string>{"She", "'ll", " pay", " 12", "€", " for", " ", " thé", "\n", "\n",
                                          "世界", "!"});
}

TEST_CASE("another kind of tokenizer is refused by name") {
  CHECK_THROWS_WITH(Tokenizer(small_tokenizer("[]", "Metaspace"), "small.json"),
                    R"(small.json: pre_tokenizer.type is "Metaspace"; only "ByteLevel" is supported)");
  CHECK_THROWS_WITH(Tokenizer(small_tokenizer(R"(["b a"])"), "small.json"),
                    Catch::Contains("model.merges[0] is \"b a\""));
}

}  // namespace
}  // namespace troupe::train
