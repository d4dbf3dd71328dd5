#include <troupe/datasets/text.hpp>
#include <troupe/train/generate.hpp>

#include "files/adapter.hpp"
#include "files/hugging_face.hpp"
#include "files/json.hpp"
#include "models/rotary.hpp"
#include "support/scratch_folder.hpp"
#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

#include <array>
#include <cmath>
#include <numeric>

namespace troupe::train {
namespace {

using Catch::Contains;
using Tokens = std::vector<std::int32_t>;

struct SavedModel {
  explicit SavedModel(ModelShape of = testing::TinyRun{}.model) : shape{std::move(of)} {
    save_model(folder, ModelFiles::describe(shape), testing::tiny_weights());
  }

  void edit_config(const std::string& from, const std::string& to) {
    std::string text = datasets::read_text(folder / "config.json", 10'000);
    scratch.write("model/config.json", text.replace(text.find(from), from.size(), to));
  }
  void open() const { static_cast<void>(open_weights(folder, model_layout(ModelFiles::read(folder).shape))); }

  testing::ScratchFolder scratch;
  std::filesystem::path folder = scratch / "model";
  ModelShape shape;
};

std::string safetensors_of(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string{reinterpret_cast<const char*>(&length), sizeof length} + header + data;
}

/// Reads each parameter in parts that begin and end within the tensors that it is stacked from.
void check_tiny_weights_in(const std::filesystem::path& folder, const ModelShape& shape) {
  const Layout layout = model_layout(shape);
  const ParameterSource loaded = open_weights(folder, layout);
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) {
      const std::size_t size = parameter.size();
      for (const auto& [first, end] : {std::pair{0UL, size}, {3, size - 2}, {size * 3 / 5, size * 4 / 5}}) {
        std::vector<float> expected(end - first);
        std::vector<float> actual(expected.size());
        testing::tiny_weights()(parameter, first, expected);
        loaded(parameter, first, actual);
        CAPTURE(parameter.name, first);
        CHECK(actual == expected);
      }
    }
  }
}

/// The shape of a Llama whose config.json has these members, and defaults for the rest.
ModelShape llama_with(const std::string& members) {
  return ModelFiles::parse({{"config.json", R"({"model_type": "llama", )" + members + "}"}}, "model").shape;
}

TEST_CASE("a saved model loads again, in whole or in part") {
  const SavedModel saved{GENERATE(testing::TinyRun{}.model, testing::tiny_llama())};
  CHECK(ModelFiles::read(saved.folder).shape == saved.shape);
  check_tiny_weights_in(saved.folder, saved.shape);
}

TEST_CASE("weights load from several files, and a missing one is named") {
  SavedModel saved{testing::tiny_llama()};
  const SafetensorsFile whole{saved.folder / "model.safetensors"};
  Json index;
  for (const auto& [name, entry] : whole.entries()) {
    std::vector<float> values(element_count(entry.shape));
    whole.read(name, 0, values);
    saved.scratch.write("model/" + name + ".safetensors",
                        safetensors_header({{name, entry.shape}}, {}) +
                            std::string{reinterpret_cast<const char*>(values.data()), entry.bytes});
    index["weight_map"][name] = name + ".safetensors";
  }
  saved.scratch.write("model/model.safetensors.index.json", index.dump());
  remove(whole.path());
  check_tiny_weights_in(saved.folder, saved.shape);
  remove(saved.folder / "model.norm.weight.safetensors");
  CHECK_THROWS_WITH(saved.open(), Contains("model.norm.weight.safetensors"));
}

TEST_CASE("a tied head may be stored too, as long as it is the token table") {
  testing::ScratchFolder folder;
  const Parameter table{"model.embed_tokens.weight", Parameter::Kind::Matrix, 1, 1};
  const auto open_with_head = [&](float head) {
    const std::array<float, 2> values{1, head};
    folder.write("model.safetensors",
                 safetensors_header({{table.name, {1, 1}}, {"lm_head.weight", {1, 1}}}, {}) +
                     std::string{reinterpret_cast<const char*>(values.data()), sizeof values});
    return open_weights(folder.path(), {{table}});
  };
  CHECK_NOTHROW(open_with_head(1));
  CHECK_THROWS_WITH(open_with_head(2), Contains("lm_head.weight differs from model.embed_tokens.weight"));
}

TEST_CASE("a tensor may be stored twice, as long as the copies agree") {
  testing::ScratchFolder folder;
  const Parameter table{"model.embed_tokens.weight", Parameter::Kind::Matrix, 1, 1};
  const std::string second_name = GENERATE("model.embed_tokens.weight", "embed_tokens.weight");
  const auto write = [&](const std::string& file, const std::string& name, float value) {
    folder.write(file, safetensors_header({{name, {1, 1}}}, {}) +
                           std::string{reinterpret_cast<const char*>(&value), sizeof value});
  };
  folder.write("model.safetensors.index.json",
               R"({"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}})");
  write("a.safetensors", table.name, 3);
  write("b.safetensors", second_name, 3);
  std::array<float, 1> loaded{};
  open_weights(folder.path(), {{table}})(table, 0, loaded);
  CHECK(loaded[0] == 3);

  write("b.safetensors", second_name, 4);
  CHECK_THROWS_WITH(open_weights(folder.path(), {{table}}),
                    Contains("two different copies of model.embed_tokens.weight") &&
                        Contains("a.safetensors") && Contains("b.safetensors"));
}

TEST_CASE("each rotary scaling gives transformers' frequencies, in its old and its new spelling") {
  const auto [type, settings, expected] = GENERATE(table<std::string, std::string, std::vector<float>>({
      {"default", "", {1, 0.3162278F, 0.1F, 0.03162278F}},
      {"dynamic", R"(, "factor": 4)", {1, 0.3162278F, 0.1F, 0.03162278F}},
      {"linear", R"(, "factor": 4)", {0.25F, 0.07905694F, 0.025F, 0.007905695F}},
      {"yarn",
       R"(, "factor": 4, "original_max_position_embeddings": 64)",
       {1, 0.2371708F, 0.05F, 0.007905695F}},
      {"llama3",
       R"(, "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64)",
       {1, 0.2443846F, 0.01304226F, 0.003952847F}},
  }));
  const std::string head = R"("head_dim": 8, "max_position_embeddings": 256, )";
  const RotaryShape older =
      llama_with(head + R"("rope_theta": 100, "rope_scaling": {"type": ")" + type + '"' + settings + "}")
          .rotary;
  const RotaryShape newer = llama_with(head + R"("rope_parameters": {"rope_theta": 100, "rope_type": ")" +
                                       type + '"' + settings + "}")
                                .rotary;
  CAPTURE(type);
  CHECK(older == newer);
  CHECK_THAT(rotary_frequencies(newer, 8), Catch::Approx(expected).epsilon(1e-6));
  CHECK(newer.magnitude == Approx(type == "yarn" ? 1.1386294 : 1));
  ModelShape shape = testing::tiny_llama();
  shape.rotary = newer;
  CHECK(ModelFiles::parse(ModelFiles::describe(shape).texts, "model").shape == shape);
}

TEST_CASE("a padding token is an index as PyTorch takes it") {
  CHECK(llama_with(R"("pad_token_id": 2)").padding_token == 2);
  CHECK(llama_with(R"("pad_token_id": -1)").padding_token == 31'999);
  CHECK(!llama_with(R"("pad_token_id": 32000)").padding_token);
  CHECK(!llama_with(R"("pad_token_id": null)").padding_token);
}

TEST_CASE("a Llama feature that Troupe lacks is refused by name") {
  const auto [members, message] = GENERATE(table<std::string, std::string>({
      {R"("is_causal": false)", "is_causal is false"},
      {R"("hidden_act": "gelu")", R"(hidden_act is "gelu")"},
      {R"("quantization_config": {"bits": 4})", "quantization_config is"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"},
      {R"("rope_interleaved": true)", "rope_interleaved is true"},
      {R"("rope_scaling": "linear")", R"(rope_scaling is "linear"; it must be an object)"},
      {R"("rope_scaling": {"type": "longrope"})", R"(rope_scaling.type is "longrope")"},
      {R"("rope_scaling": {"type": "linear"})", "rope_scaling.factor is missing"},
      {R"("rope_parameters": {"rope_type": "yarn", "mscale": 2})", "rope_parameters.mscale is 2"},
      {R"("rope_parameters": {"rope_type": "yarn", "original_max_position_embeddings": 0})",
       "original_max_position_embeddings is 0"},
      {R"("num_key_value_heads": 5)", "which num_key_value_heads (5) does not divide"},
      {R"("head_dim": 7)", "rotary positions need an even width"},
  }));
  CHECK_THROWS_WITH(llama_with(members), Contains(message));
}

TEST_CASE("each family's sliding window is read as transformers reads it") {
  const auto [members, windows] = GENERATE(table<std::string, std::vector<std::size_t>>({
      {R"("model_type": "mistral")", {4096, 4096}},
      {R"("model_type": "mistral", "sliding_window": null)", {0, 0}},
      {R"("model_type": "qwen2", "sliding_window": 9, "max_window_layers": 1)", {0, 0}},
      {R"("model_type": "qwen2", "sliding_window": 9, "max_window_layers": 1, "use_sliding_window": true)",
       {0, 9}},
      {R"("model_type": "qwen3", "sliding_window": 9, "use_sliding_window": true,
          "layer_types": ["sliding_attention", "full_attention"])",
       {9, 0}},
  }));
  const ModelShape shape =
      ModelFiles::parse({{"config.json", R"({"num_hidden_layers": 2, )" + members + "}"}}, "model").shape;
  CHECK(std::vector{shape.window_of(0), shape.window_of(1)} == windows);
  CHECK(ModelFiles::parse(ModelFiles::describe(shape).texts, "again").shape.window_of(1) == windows[1]);
}

TEST_CASE("the end tokens of generation_config.json replace those of config.json") {
  std::map<std::string, std::string> texts{{"config.json", R"({"model_type": "qwen2", "eos_token_id": 7})"}};
  CHECK(ModelFiles::parse(texts, "model").end_tokens == std::vector{7});
  texts["generation_config.json"] = R"({"eos_token_id": [9, 7]})";
  CHECK(ModelFiles::parse(texts, "model").end_tokens == std::vector{9, 7});
}

TEST_CASE("a PEFT feature that Troupe lacks is refused by name") {
  const std::string member =
      GENERATE(R"("use_dora": true)", R"("bias": "all")", R"("modules_to_save": ["lm_head"])",
               R"("rank_pattern": {"q_proj": 4})");
  const std::string name = member.substr(1, member.find('"', 1) - 1);
  CHECK_THROWS_WITH(parse_adapter(R"({"peft_type": "LORA", "r": 8, )" + member + "}", "adapter_config.json"),
                    Contains(name));
}

TEST_CASE("an adapter's alpha is refused if it would make the weights infinite") {
  const auto alpha_of = [](const std::string& alpha) {
    return parse_adapter(R"({"lora_alpha": )" + alpha + "}", "adapter_config.json").alpha;
  };
  CHECK(alpha_of("1e15") == 1e15);
  CHECK(alpha_of("-2") == -2);
  CHECK_THROWS_WITH(alpha_of("1e40"), Contains("lora_alpha is 1e+40; it must be from -1e15 to 1e15"));
  CHECK_THROWS_AS(alpha_of("-1e40"), InvalidData);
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

  const SafetensorsFile extremes{
      folder.write("b", safetensors_of(R"({"h": {"dtype": "F16", "shape": [4], "data_offsets": [0, 8]}})",
                                       {"\xFF\x7B\x00\x04\x00\xFC\x00\x7E", 8}))};
  extremes.read("h", 0, values);
  CHECK(values == std::vector{65504.0F, 0x1p-14F});
  extremes.read("h", 2, values);
  CHECK(values[0] == -INFINITY);
  CHECK(std::isnan(values[1]));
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

TEST_CASE("a Llama's greedy tokens are those of transformers") {
  const SavedModel saved{testing::tiny_llama()};
  CHECK(Generator{saved.folder}.generate(Tokens{5, 17, 2}, {.max_tokens = 10, .temperature = 0}) ==
        Tokens{38, 38, 38, 4, 4, 4, 7, 38, 4, 4});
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
