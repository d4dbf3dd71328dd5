// Configs, conversations and prompts past the limits in docs/limits.md.

#include <troupe/train/gang.hpp>
#include <troupe/train/generate.hpp>
#include <troupe/train/rlhf.hpp>

#include "cap.hpp"
#include "chat/chat_model.hpp"
#include "chat/message_parser.hpp"
#include "config/config_rules.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>

namespace troupe::testing {
namespace {

using Catch::Contains;

constexpr train::ModelShape tiny_shape{.layers = 1, .heads = 1, .width = 8, .context = 16, .vocabulary = 256};
constexpr const char* tiny_config = R"(
  model = {layers = 1, heads = 1, width = 8, context = 16, vocabulary = 256}
  data.train = "rows.jsonl"
  run.steps = 1
)";

std::string refusal_of_config(const std::string& text, const std::vector<std::string>& overrides = {}) {
  ScratchFolder folder;
  const std::filesystem::path file = folder.write("run.toml", text);
  return refusal_of([&] {
    const train::Config config = train::read_config(file, overrides);
    train::check_shape(config.model.shape);
    train::check_config(config, config.model.shape);
  });
}

}  // namespace

TEST_CASE("a config or an override is refused for its depth or size", "[limits]") {
  CHECK_THAT(refusal_of_config("a = " + std::string(60'000, '[')), Contains("run.toml:1") && Contains("256"));
  const std::string dotted = repeated("a.", 30'000) + "a = 1";
  CHECK_THAT(refusal_of_config(dotted), Contains("run.toml:1") && Contains("256 deep"));
  CHECK_THAT(refusal_of_config("run.batch = [{" + dotted + "}]"), Contains("256 deep"));
  CHECK_THAT(refusal_of_config(tiny_config, {"run.batch=[{" + dotted + "}]"}), Contains("256 deep"));
  CHECK_THAT(refusal_of_config(tiny_config, {std::string(1 << 20U, 'a') + "=1"}), Contains("65536"));
}

TEST_CASE("a run's counts are accepted up to their limits and no further", "[limits]") {
  const auto [key, most] = GENERATE(table<std::string, std::uint64_t>({{"model.layers", 10'000},
                                                                       {"model.width", 4'194'304},
                                                                       {"model.context", 16'777'216},
                                                                       {"model.vocabulary", 16'777'216},
                                                                       {"model.inner_width", 16'777'216},
                                                                       {"run.batch", 16'777'216},
                                                                       {"run.micro_batch", 16'777'216},
                                                                       {"run.workers", 4096},
                                                                       {"run.steps", 1'000'000'000}}));
  CAPTURE(key);
  CHECK(refusal_of_config(tiny_config, {key + "=" + std::to_string(most)}) == "it was accepted");
  CHECK_THAT(refusal_of_config(tiny_config, {key + "=" + std::to_string(most + 1)}),
             Contains("to " + std::to_string(most)));
}

TEST_CASE("RLHF's settings past their limits are refused", "[limits]") {
  ScratchFolder folder;
  const std::filesystem::path file = folder.write("rlhf.toml", tiny_config);
  const auto refusal = [&](const std::string& assignment) {
    return refusal_of([&] { std::ignore = train::rlhf::read_config(file, {assignment}); });
  };
  CHECK(refusal("ppo.passes=1000") == "it was accepted");
  CHECK_THAT(refusal("ppo.passes=1001"), Contains("to 1000"));
  CHECK_THAT(refusal("reward.workers=4097"), Contains("[reward]") && Contains("4096"));
  CHECK_THAT(refusal("data.split=[1e16, 1, 1]"), Contains("1e15"));
  stretched(file, std::uint64_t{8} << 30U);
  CHECK_THAT(refusal("ppo.passes=1"), Contains("65536"));
}

TEST_CASE("a conversation is refused for its length or depth before it is built", "[limits]") {
  const std::string message = R"({"role": "assistant", "content": ""})";
  const auto [list, limit] = GENERATE_REF(table<std::string, std::string>(
      {{"[" + repeated(message + ",", 100'000) + message + "]", "the limit is 100000"},
       {std::string(1 << 20U, '[') + std::string(1 << 20U, ']'), "64 deep"}}));
  const train::TextField cell = list;
  CHECK_THAT(refusal_of([&] { std::ignore = train::parse_conversation(cell.value_or("")); }, 16),
             Contains(limit));
  CHECK_THAT(refusal_of([&] { std::ignore = train::parse_prompt(cell); }, 16), Contains(limit));
  CHECK_THAT(refusal_of([&] { std::ignore = train::parse_answer(cell, "chosen", {}); }, 16), Contains(limit));
}

TEST_CASE("a long chat template is read once", "[limits]") {
  train::ModelFiles model = train::ModelFiles::describe(tiny_shape);
  model.texts["chat_template.jinja"] =
      repeated("<|im_start|>system\n", 100'000) + "+<|im_start|>system\nHi<|im_end|>";
  const train::Tokenizer tokenizer{
      R"({"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {}, "merges": []},
    "added_tokens": [{"id": 0, "content": "<|im_start|>"}, {"id": 1, "content": "<|im_end|>"}]})",
      "tokenizer.json"};
  train::ChatStyle style;
  CHECK(refusal_of([&] { style = adopt_chat_format(train::ChatFormat::ChatMl, {}, tokenizer, model); }) ==
        "it was accepted");
  CHECK(style.system_prompt == "Hi");
}

TEST_CASE("a prompt past the context, or a gang past its size, is refused", "[limits]") {
  ScratchFolder folder;
  save_model(folder / "model", train::ModelFiles::describe(tiny_shape), [](auto&&... /*zeros will do*/) {});
  train::Generator generator{folder / "model", {}};
  const std::vector<std::int32_t> prompt(1'000'000);
  CHECK_THAT(refusal_of([&] { std::ignore = generator.generate(prompt, {}); }), Contains("context is 16"));

  const Runtime runtime = start_cluster();
  CHECK_THAT(refusal_of([&] { const train::Gang gang{runtime, {.workers = 1'000'000'000}}; }),
             Contains("4096"));
}

}  // namespace troupe::testing
