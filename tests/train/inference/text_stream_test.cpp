#include "inference/text_stream.hpp"

#include <catch2/catch.hpp>

#include <random>

namespace troupe::train {
namespace {

const Tokenizer& byte_tokenizer() {
  static const Tokenizer tokenizer{Tokenizer::bytes_json(), "bytes"};
  return tokenizer;
}

/// What comes out for each byte and at the end, each followed by a bar.
std::string streamed_pieces(std::string_view bytes, const GenerationRequest& request) {
  TextStream stream{byte_tokenizer(), request};
  std::string pieces;
  for (const unsigned char byte : bytes) {
    if (!stream.stopped()) pieces += stream.add(byte) + "|";
  }
  return pieces + stream.finish();
}

TEST_CASE("text is held back only while it may begin a stop string, or ends within a character") {
  CHECK(streamed_pieces("aéb", {}) == "a||é|b|");
  CHECK(streamed_pieces("aEbENDc", {.stop = {"END"}}) == "a||Eb||||");
  CHECK(streamed_pieces("aEN", {.stop = {"END"}}) == "a|||EN");
  CHECK(streamed_pieces("aaab", {.stop = {"aab"}}) == "||a||");
  CHECK(streamed_pieces("xéy", {.stop = {"y", "é"}}) == "x|||");
  CHECK(streamed_pieces("  a", {.trim_leading_space = true}) == "| |a|");
}

TEST_CASE("the pieces of any bytes add up to their text") {
  constexpr std::array bytes{0x61, 0xC3, 0xA9, 0xE2, 0x82, 0xAC, 0xF0, 0x9F, 0xEF, 0xBF, 0xBD};
  std::mt19937 random{1};
  for (int trial = 0; trial < 500; ++trial) {
    TextStream stream{byte_tokenizer(), {}};
    std::vector<std::int32_t> tokens(random() % 12);
    std::string text;
    for (std::int32_t& token : tokens) {
      token = bytes.at(random() % bytes.size());
      text += stream.add(token);
    }
    CAPTURE(tokens);
    CHECK(text + stream.finish() == byte_tokenizer().decode(tokens));
  }
}

}  // namespace
}  // namespace troupe::train
