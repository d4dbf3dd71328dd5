#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

/// The `[data]` section of a training config. Each field is the key of the same name in
/// docs/training-data.md.
namespace troupe::train {

enum class ChatFormat : std::uint8_t {
  ChatMl,
  Llama3,
  Plain,
  Auto,  ///< Whichever of the others the model's own chat template has.
  Qwen25,
  Qwen3,
  Llama2,
  Llama31,
  Mistral,  ///< Mistral 7B v0.1 and v0.2.
  MistralV03,
  MistralNemo,
};

/// Of the little-endian ids in a token file.
enum class TokenType : std::uint8_t { Uint16, Uint32 };

struct DataConfig {
  std::vector<std::string> train;
  std::vector<std::string> validation;
  std::string tokenizer;  ///< "bytes", a tokenizer.json, or empty for the model's own or else bytes.
  std::optional<std::size_t> sequence_length;  ///< The model's context unless given.
  bool shuffle = true;
  std::optional<bool> locality;      ///< As the cluster has it unless given.
  std::string text_column = "text";  ///< In Parquet, CSV, TSV and JSON Lines files.
  /// Given, the rows are conversations, and only answers have a loss. Otherwise the columns tell.
  std::optional<ChatFormat> chat_format;
  std::optional<std::string> system_prompt;  ///< That of the model's chat template unless given.
  /// Conversations share the rows of a pass, so that a pass is full whatever their lengths.
  bool packing = false;
  /// Of token files that have no header. Unless given it is Uint16, and a file that looks wider is refused.
  std::optional<TokenType> token_type;
  /// The files' own names for columns, by Troupe's name, such as {"prompt", "question"}.
  std::map<std::string, std::string> columns;
};

}  // namespace troupe::train
