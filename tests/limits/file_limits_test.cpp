// Files past the limits in docs/limits.md.

#include <troupe/train/checkpoint.hpp>
#include <troupe/train/config.hpp>
#include <troupe/train/generate.hpp>
#include <troupe/train/tensor_split.hpp>
#include <troupe/train/tokenizer.hpp>

#include "cap.hpp"
#include "files/safetensors.hpp"
#include "formats/source.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>

namespace troupe::testing {
namespace {

using Catch::Contains;

std::string repeated(const std::string& text, std::size_t times) {
  std::string result;
  for (; times > 0; --times) result += text;
  return result;
}

/// The rest of the file is a hole, which takes no room on the disk.
std::filesystem::path stretched(const std::filesystem::path& file, std::uint64_t bytes) {
  resize_file(file, bytes);
  return file;
}

std::string length_field(std::uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof length};
}

std::string refusal_of_weights(const std::filesystem::path& file) {
  return refusal_of([&] { std::ignore = train::SafetensorsFile{file}.entries(); });
}

std::string refusal_of_tokenizer(const std::string& json) {
  return refusal_of([&] { std::ignore = train::Tokenizer{json, "tokenizer.json"}.encode("a"); });
}

std::string refusal_of_rows(const std::string& file, std::uint64_t mebibytes) {
  const auto read = [&] {
    const datasets::ReadOptions options;
    datasets::PartLister parts{{file}, options};
    while (const auto part = parts.next()) {
      datasets::read_part({*part, options, nullptr, [](auto&&... /*batch*/) {}, [](auto&& /*warning*/) {}});
    }
  };
  return refusal_of(read, mebibytes);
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

TEST_CASE("a config that is nested as deeply as its size allows is refused", "[limits]") {
  ScratchFolder folder;
  const std::string text = GENERATE("a = " + std::string(60'000, '['), repeated("a.", 30'000) + "a = 1");
  const std::filesystem::path config = folder.write("run.toml", text);
  CHECK_THAT(refusal_of([&] { std::ignore = train::read_config(config); }), Contains("run.toml:1"));
}

TEST_CASE("a row of data past a limit is refused", "[limits]") {
  setenv("ARROW_DEFAULT_MEMORY_POOL", "system",
         1);  // Arrow's own allocator reserves more than the cap at once.
  ScratchFolder folder;
  CHECK_THAT(refusal_of_rows(folder.write("deep.jsonl", R"({"a":)" + std::string(4 << 20U, '[')), 128),
             Contains("48"));
  std::string wide = "{";
  for (int key = 0; key < 100'000; ++key) wide += "\"k" + std::to_string(key) + "\":1,";
  CHECK_THAT(refusal_of_rows(folder.write("wide.jsonl", wide + "\"z\":1}\n"), 128), Contains("4096"));

  const std::filesystem::path endless = folder.write("long.txt", std::string(1 << 20U, 'x'));
  CHECK_THAT(refusal_of_rows(stretched(endless, std::uint64_t{8} << 30U), 512), Contains("64 MiB"));
}

}  // namespace troupe::testing
