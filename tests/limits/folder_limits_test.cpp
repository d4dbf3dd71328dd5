// Folders of data, models and adapters, and an expression, past the limits in docs/limits.md.

#include <troupe/datasets/datasets.hpp>
#include <troupe/datasets/expression.hpp>
#include <troupe/train/inference.hpp>

#include "cap.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/inference/tiny_chat_model.hpp"

#include <arrow/compute/expression.h>
#include <catch2/catch.hpp>

namespace troupe::testing {
namespace {

using Catch::Contains;

constexpr std::uint64_t mebibyte = std::uint64_t{1} << 20U;

}  // namespace

TEST_CASE("a folder's manifest or record of progress is refused for its size, unread", "[limits]") {
  ScratchFolder folder;
  const Runtime runtime = start_cluster();
  folder.write("done/rows.txt", "a");
  stretched(folder.write("done/_MANIFEST", "{"), 256 * mebibyte + 1);
  CHECK_THAT(refusal_of([&] { std::ignore = datasets::Dataset::read(runtime, {folder / "done"}).count(); }),
             Contains("_MANIFEST") && Contains("256 MiB"));

  // A write that fails leaves its hidden folder, for a later one to resume.
  const std::string rows = folder.write("rows.jsonl", "{\"a\": 1}\nnot JSON\n");
  create_directory(folder / "output");
  const auto resume = [&] {
    datasets::Dataset::read(runtime, {rows}).write(folder / "output/rows", {.resume = true});
  };
  REQUIRE_THROWS(resume());
  REQUIRE(!is_empty(folder / "output"));
  const std::filesystem::path hidden = *std::filesystem::directory_iterator{folder / "output"};
  stretched(folder.write((hidden / "_UNFINISHED").string(), "{"), 256 * mebibyte + 1);
  CHECK_THAT(refusal_of(resume), Contains("_UNFINISHED") && Contains("256 MiB"));
}

TEST_CASE("a value that an expression would repeat is refused for its length", "[limits]") {
  const std::string test = GENERATE(" in (1, 2)", " between 1 and 2");
  const auto refusal = [](const std::string& text) {
    return refusal_of([&] { std::ignore = datasets::parse_expression(text); });
  };
  CHECK(refusal(std::string(256, 'a') + test) == "it was accepted");
  CHECK_THAT(refusal(std::string(257, 'a') + test), Contains("the value before"));
  // Each level would double the expression.
  CHECK_THAT(refusal(std::string(40, '(') + "a" + repeated(test + ")", 40)), Contains("the value before"));
}

TEST_CASE("an adapter or an index of weights past a limit is refused", "[limits]") {
  ScratchFolder folder;
  const std::filesystem::path model = save_tiny_chat_model(folder / "model");
  const auto refusal = [&](const std::map<std::string, std::string>& adapters) {
    return refusal_of([&] { const train::InferenceModel found{model, {.adapters = adapters}}; });
  };
  const std::string half = save_tiny_adapter(folder / "half", model, 512, "q_proj");
  const std::string more = save_tiny_adapter(folder / "more", model, 513, "q_proj");
  CHECK(refusal({{"a", half}, {"b", half}}) == "it was accepted");
  CHECK_THAT(refusal({{"a", half}, {"b", more}}), Contains("ranks add up to 1025") && Contains("1024"));

  const auto config = folder.write("half/adapter_config.json", R"({"peft_type": "LORA", "r": 4097})");
  CHECK_THAT(refusal({{"a", half}}), Contains("adapter_config.json") && Contains("to 4096"));
  stretched(config, 16 * mebibyte + 1);
  CHECK_THAT(refusal({{"a", half}}), Contains("adapter_config.json") && Contains("16777216"));

  REQUIRE(std::filesystem::remove(model / "model.safetensors"));
  stretched(folder.write("model/model.safetensors.index.json", "{"), 128 * mebibyte + 1);
  CHECK_THAT(refusal_of([&] { const train::InferenceEngine engine{train::InferenceModel{model}}; }),
             Contains("index.json") && Contains("134217728"));
}

}  // namespace troupe::testing
