// Instrument: train/src/chat/*.cpp train/src/tokenizer/*.cpp train/src/files/json.cpp
// Instrument: train/src/models/{*,*/*}.cpp train/src/files/{hugging_face,model_weights,safetensors}.cpp

#include "chat/chat_model.hpp"
#include "files/json.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

namespace troupe::fuzz {
namespace {

train::Tokenizer chatml_tokenizer() {
  train::Json file = train::Json::parse(train::Tokenizer::bytes_json());
  file["added_tokens"] = {{{"id", 256}, {"content", "<|im_start|>"}},
                          {{"id", 257}, {"content", "<|im_end|>"}}};
  return {file.dump(), "tokenizer.json"};
}

/// Follows an index to the weights of the smallest GPT-2, which lie in part.safetensors.
void follow_index(std::string_view index) {
  static testing::ScratchFolder folder;
  static const auto smallest =
      train::ModelFiles::describe({.layers = 1, .heads = 1, .width = 1, .context = 1, .vocabulary = 1});
  if (!exists(folder / "model")) {
    train::save_model(folder / "model", smallest, [](auto&&... /*zeros will do*/) {});
    rename(folder / "model/model.safetensors", folder / "model/part.safetensors");
  }
  folder.write("model/model.safetensors.index.json", index);
  std::ignore = train::open_weights(folder / "model", smallest.layout());
  const train::Json read = train::JsonField::parse(index, "index");
  for (const train::Json& file : read.at("weight_map"))
    insist(file == "part.safetensors", "only the files that are named are read");
}

}  // namespace

/// One text stands for config.json, tokenizer_config.json and the weights' index, whose keys differ. A zero
/// byte and a system prompt may follow.
void model(std::string_view input) {
  const std::string text{take_piece(input)};
  auto files = train::ModelFiles::parse({{"config.json", text}, {"tokenizer_config.json", text}}, "model");
  const auto described = train::ModelFiles::describe(files.shape).texts;
  insist(train::ModelFiles::describe(train::ModelFiles::parse(described, "again").shape).texts == described,
         "a model's shape survives being written again");

  static const train::Tokenizer tokenizer = chatml_tokenizer();
  const auto system_prompt = input.empty() ? std::nullopt : std::optional<std::string>{input};
  for (const auto format : {train::ChatFormat::ChatMl, train::ChatFormat::Plain})
    std::ignore = train::adopt_chat_format(format, system_prompt, tokenizer, files);
  insist(train::ModelFiles::parse(files.texts, "again").shape == files.shape,
         "a chat format leaves the shape");
  if (text.find("weight_map") != std::string::npos) follow_index(text);
}

}  // namespace troupe::fuzz
