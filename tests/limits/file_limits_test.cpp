// Models' and checkpoints' files past the limits in docs/limits.md.

#include <troupe/train/checkpoint.hpp>
#include <troupe/train/config.hpp>
#include <troupe/train/generate.hpp>
#include <troupe/train/tensor_split.hpp>
#include <troupe/train/tokenizer.hpp>

#include "cap.hpp"
#include "checkpoint/manifest.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>

namespace troupe::testing {
namespace {

using Catch::Contains;

std::string length_field(std::uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof length};
}

std::string refusal_of_weights(const std::filesystem::path& file) {
  return refusal_of([&] { std::ignore = train::SafetensorsFile{file}.entries(); });
}

std::string refusal_of_tokenizer(const std::string& json) {
  return refusal_of([&] { std::ignore = train::Tokenizer{json, "tokenizer.json"}.encode("a"); });
}

}  // namespace

TEST_CASE("a model's or a checkpoint's file is refused for its size, unread", "[limits]") {
  ScratchFolder folder;
  constexpr std::uint64_t large = std::uint64_t{8} << 30U;
  CHECK_THAT(refusal_of_weights(stretched(folder.write("a.safetensors", length_field(100'000'001)), large)),
             Contains("not a safetensors file"));

  stretched(folder.write("manifest.json", "{"), large);
  CHECK_THAT(refusal_of([&] { train::verify_checkpoint(folder.path()); }), Contains("1073741824"));

  stretched(folder.write("config.json", "{"), large);
  CHECK_THAT(refusal_of([&] { const train::Generator generator{folder.path(), {}}; }), Contains("134217728"));

  const std::filesystem::path config = stretched(folder.write("run.toml", "#"), large);
  CHECK_THAT(refusal_of([&] { std::ignore = train::read_config(config); }), Contains("65536"));
}

TEST_CASE("JSON is refused for its depth before it is built", "[limits]") {
  ScratchFolder folder;
  const std::string opening = GENERATE(R"({"a":)", R"({"]}\"]":)", "{/* \" ]] */ // ]] \"\n\"a\":");
  const std::string deep = opening + std::string(4 << 20U, '[');
  CHECK_THAT(refusal_of_tokenizer(deep), Contains("64 deep"));
  CHECK_THAT(refusal_of_weights(folder.write("a.safetensors", length_field(deep.size()) + deep)),
             Contains("64 deep"));
  folder.write("manifest.json", deep);
  CHECK_THAT(refusal_of([&] { train::verify_checkpoint(folder.path()); }), Contains("64 deep"));

  const auto nested = [&](std::size_t levels) {
    return opening + std::string(levels - 1, '[') + "\"[[\"" + std::string(levels - 1, ']') + "}";
  };
  CHECK_THAT(refusal_of_tokenizer(nested(64)), Contains("model is missing"));
  CHECK_THAT(refusal_of_tokenizer(nested(65)), Contains("64 deep"));
}

TEST_CASE("a long name is not copied for each element below it", "[limits]") {
  ScratchFolder folder;
  const std::string header =
      R"({")" + std::string(1 << 20U, 'n') + R"(": {"data_offsets": [)" + repeated("0,", 200'000) + "0]}}";
  CHECK_THAT(refusal_of_weights(folder.write("a.safetensors", length_field(header.size()) + header)),
             Contains("a start and an end"));
}

TEST_CASE("a list of stages or of proportions past its limit is refused", "[limits]") {
  CHECK_THAT(
      refusal_of_tokenizer(R"({"model": {}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [)" +
                           repeated("{},", 64) + "{}]}}"),
      Contains("64 stages"));
  const std::string split = repeated("1,", 100'000);
  CHECK_THAT(refusal_of([&] { std::ignore = train::parse_tensor_split(split, "--tensor-split"); }),
             Contains("128 entries"));
}

TEST_CASE("a template is refused before it multiplies its tokens", "[limits]") {
  const std::string single = repeated(R"({"SpecialToken": {"id": "s"}},)", 20'000) + R"({"Sequence": {}})";
  CHECK_THAT(refusal_of_tokenizer(
                 R"({"model": {}, "pre_tokenizer": {"type": "ByteLevel"}, "post_processor": {)"
                 R"("type": "TemplateProcessing", "single": [)" +
                 single + R"(], "special_tokens": {"s": {"ids": [)" + repeated("0,", 20'000) + "0]}}}}"),
             Contains("1024 tokens"));
}

TEST_CASE("a checkpoint takes no memory for what its manifest only claims", "[limits]") {
  ScratchFolder folder;
  constexpr std::size_t claimed = std::size_t{1} << 40U;
  folder.write("step/shard", "");
  const train::Manifest manifest{
      .tensors = {{"w", {claimed}}},
      .shards = {
          {.file = "shard", .seal = {0, troupe::detail::Sha256{}.finish()}, .ranges = {{"w", 0, claimed}}}}};
  manifest.write(folder / "step");
  CHECK_THAT(refusal_of([&] { train::export_checkpoint(folder / "step", folder / "model"); }),
             Contains("too small for the 1099511627776 elements of w"));
  CHECK_THAT(refusal_of([&] { train::reshard_checkpoint(folder / "step", folder / "new", 2'000'000'000); }),
             Contains("65536"));
}

}  // namespace troupe::testing
