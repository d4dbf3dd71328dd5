#include <troupe/datasets/text.hpp>
#include <troupe/train/generate.hpp>

#include "files/hugging_face.hpp"
#include "support/scratch_folder.hpp"
#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

#include <numeric>

namespace troupe::train {
namespace {

using Catch::Contains;
using Tokens = std::vector<std::int32_t>;

struct SavedModel {
  SavedModel() { save_model(folder, ModelFiles::describe(shape), testing::tiny_weights()); }

  void edit_config(const std::string& from, const std::string& to) {
    std::string text = datasets::read_text(folder / "config.json", 10'000);
    scratch.write("model/config.json", text.replace(text.find(from), from.size(), to));
  }
  void open() const { static_cast<void>(open_weights(folder, model_layout(ModelFiles::read(folder).shape))); }

  testing::ScratchFolder scratch;
  std::filesystem::path folder = scratch / "model";
  ModelShape shape = testing::TinyRun{}.model;
};

std::string safetensors_of(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string{reinterpret_cast<const char*>(&length), sizeof length} + header + data;
}

TEST_CASE("a saved model loads again, in whole or in part") {
  const SavedModel saved;
  CHECK(ModelFiles::read(saved.folder).shape == saved.shape);
  const Layout layout = model_layout(saved.shape);
  const ParameterSource loaded = open_weights(saved.folder, layout);
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) {
      std::vector<float> expected(parameter.size() - 5);
      std::vector<float> actual(expected.size());
      testing::tiny_weights()(parameter, 3, expected);
      loaded(parameter, 3, actual);
      CHECK(actual == expected);
    }
  }
}

TEST_CASE("older files, with short names and causal masks, load and are transposed") {
  testing::ScratchFolder folder;
  std::vector<float> values(7);
  std::iota(values.begin(), values.end(), 0.0F);
  folder.write("model.safetensors",
               safetensors_header({{"h.0.attn.c_attn.weight", {2, 3}}, {"h.0.attn.bias", {1}}}, {}) +
                   std::string{reinterpret_cast<const char*>(values.data()), 28});
  const Parameter matrix{"transformer.h.0.attn.c_attn.weight", Parameter::Kind::TransposedMatrix, 3, 2};
  values.resize(6);
  open_weights(folder.path(), {{matrix}})(matrix, 0, values);
  CHECK(values == std::vector<float>{0, 3, 1, 4, 2, 5});
}

TEST_CASE("half-precision tensors are widened") {
  testing::ScratchFolder folder;
  const SafetensorsFile file{
      folder.write("a", safetensors_of(R"({"h": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]},
                              "b": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}})",
                                       {"\x40\xC1\x01\x00", 4}))};
  std::vector<float> values(2);
  file.read("h", 0, values);
  CHECK(values == std::vector{-2.625F, 0x1p-24F});
  file.read("b", 0, std::span{values}.first(1));
  CHECK(values[0] == -12);
}

TEST_CASE("a model that differs from what Troupe computes is refused by name") {
  const auto [from, to, message] = GENERATE(table<std::string, std::string, std::string>({
      {"\"gpt2\"", "\"bert\"", "model_type is \"bert\""},
      {"gelu_new", "relu", "activation_function is \"relu\""},
      {"\"tie_word_embeddings\": true", "\"tie_word_embeddings\": false", "tie_word_embeddings is false"},
      {"\"n_head\": 3", "\"n_head\": 2", "n_embd is 21, which n_head (2) does not divide"},
      {"\"n_head\": 3", "\"n_head\": \"3\"", "config.json: n_head is \"3\""},
      {"\"n_layer\": 3", "\"n_layer\": 4", "lack transformer.h.3.ln_1.weight"},
      {"\"n_layer\": 3", "\"n_layer\": 2", "holds transformer.h.2"},
      {"\"vocab_size\": 53", "\"vocab_size\": 54", "transformer.wte.weight has the shape [53, 21]"},
      {"{", "{{", "config.json is not valid JSON"},
      {"null", std::string(100, '[') + std::string(100, ']'), "nested more than 64 deep"},
  }));
  SavedModel saved;
  saved.edit_config(from, to);
  CHECK_THROWS_WITH(saved.open(), Contains(message));
}

TEST_CASE("damaged weights are named") {
  SavedModel saved;
  const std::filesystem::path weights = saved.folder / "model.safetensors";
  resize_file(weights, file_size(weights) - 1);
  CHECK_THROWS_WITH(saved.open(), Contains("model.safetensors is cut short, within transformer.ln_f.bias"));
  saved.scratch.write("model/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  CHECK_THROWS_WITH(saved.open(), Contains("Git LFS pointer"));
}

TEST_CASE("greedy tokens are those of transformers") {
  SavedModel saved;
  const Tokens prompt{5, 17, 2};
  const Tokens expected{31, 33, 33, 33, 33, 33, 33, 33, 33, 33};
  CHECK(Generator{saved.folder}.generate(prompt, {.max_tokens = 10, .temperature = 0}) == expected);

  saved.edit_config("\"eos_token_id\": null", "\"eos_token_id\": " + std::to_string(expected[0]));
  CHECK(Generator{saved.folder}.generate(prompt, {.temperature = 0}) == Tokens{expected[0]});
}

TEST_CASE("sampling follows its seed, and goes on past the context") {
  const SavedModel saved;
  Generator generator{saved.folder, {.precision = GENERATE(Precision::Fp32, Precision::Bf16)}};
  const Tokens prompt{5};
  const Tokens sampled = generator.generate(prompt, {.max_tokens = 30, .seed = 4});
  CHECK(sampled.size() == 30);
  CHECK(generator.generate(prompt, {.max_tokens = 30, .seed = 4}) == sampled);
  CHECK(generator.generate(prompt, {.max_tokens = 30, .seed = 5}) != sampled);
}

TEST_CASE("a prompt that the model cannot take is refused") {
  const SavedModel saved;
  Generator generator{saved.folder};
  CHECK_THROWS_WITH(generator.generate(Tokens(14)),
                    "the prompt has 14 tokens, and the model's context is 13");
  CHECK_THROWS_WITH(generator.generate(Tokens{53}), Contains("token 53 is outside"));
  CHECK_THROWS_WITH(generator.generate(Tokens{}), Contains("empty"));
  CHECK_THROWS_WITH(generator.generate(Tokens{1}, {.temperature = -1}), Contains("temperature is -1"));
}

}  // namespace
}  // namespace troupe::train
