#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// The `[data]` section of a training config. Each field is the key of the same name in
/// docs/training-data.md.
namespace troupe::train {

enum class ChatFormat : std::uint8_t { ChatMl, Llama3, Plain };

struct DataConfig {
  std::vector<std::string> train;
  std::vector<std::string> validation;
  std::string tokenizer;  ///< "bytes", a tokenizer.json, or empty for the model's own or else bytes.
  std::optional<std::size_t> sequence_length;  ///< The model's context unless given.
  bool shuffle = true;
  std::optional<bool> locality;      ///< As the cluster has it unless given.
  std::string text_column = "text";  ///< In Parquet, CSV, TSV and JSON Lines files.
  std::optional<ChatFormat>
      chat_format;  ///< Given, the rows are conversations, and only answers have a loss.
  std::optional<std::string> system_prompt;  ///< That of the model's ChatML template unless given.
  /// Conversations share the rows of a pass, so that a pass is full whatever their lengths.
  bool packing = false;
};

}  // namespace troupe::train
