#pragma once

#include <troupe/train/batch_inference.hpp>

#include "chat/message_parser.hpp"
#include "data/column_names.hpp"

#include <set>

namespace troupe::train {

/// Throws InvalidArgument for what would fail every row.
void check_completion_options(const InferenceModel& model, const CompletionOptions& options);

/// Reads files whose `text_columns`, if they have them, are exactly the text that they hold. The other
/// columns get their types, which are the same in every batch.
[[nodiscard]] datasets::Dataset read_prompt_files(const Context& context,
                                                  const std::vector<std::string>& paths,
                                                  const datasets::ReadOptions& reading,
                                                  const ColumnNames& renamed = {},
                                                  const std::vector<std::string>& text_columns = {"prompt"});

/// The fields of a column, whose name may be in any case, as text. They are all null if there is no such
/// column.
[[nodiscard]] std::vector<TextField> column_text_or_nulls(const datasets::Batch& rows,
                                                          const std::string& column);

/// Throws InvalidData unless the rows have a column of prompts, and none called `new_column`.
void require_prompt_columns(const datasets::Schema& schema, const std::string& new_column);

/// Turns rows into requests.
class PromptRows {
 public:
  /// With `chat`, a prompt's text is a user's message.
  PromptRows(InferenceModel model, bool chat, const datasets::Batch& rows);

  /// Throws InvalidData or InvalidArgument, with the fault alone, for a row that cannot be completed.
  [[nodiscard]] GenerationRequest request_for(std::size_t row, GenerationRequest settings);
  /// Sentences about the rows so far, such as that a key of a message is not used.
  [[nodiscard]] const std::set<std::string>& warnings() const { return warnings_; }

 private:
  [[nodiscard]] GenerationRequest unchecked_request(std::size_t row, GenerationRequest settings);

  InferenceModel model_;
  bool chat_;
  std::vector<TextField> prompts_;
  std::vector<TextField> messages_;
  std::set<std::string> warnings_;
};

[[nodiscard]] datasets::Batch with_text_column(const datasets::Batch& rows, const std::string& name,
                                               const std::vector<TextField>& fields);

}  // namespace troupe::train
