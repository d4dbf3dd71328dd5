#include "batch/prompt_rows.hpp"

#include "data/text_rows.hpp"
#include "pool/replica_placement.hpp"

#include <arrow/array/array_binary.h>
#include <arrow/array/builder_binary.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <fmt/format.h>

#include <algorithm>

namespace troupe::train {
namespace {

bool has_column(const arrow::Schema& schema, const std::string& column) {
  return TextRows{.names = schema.field_names()}.has(column);
}

void require_ok(const arrow::Status& status) {
  if (!status.ok()) throw LimitExceeded{"cannot add the completions to their rows: " + status.message()};
}

}  // namespace

void check_completion_options(const InferenceModel& model, const CompletionOptions& options) {
  static_cast<void>(model.continue_text(""));  // Without a tokenizer, that says why.
  if (options.chat) model.require_chat_format();
  model.files().rules.check_settings(options.settings);
  if (!options.settings.prompt.empty() || !options.settings.resumed.empty())
    throw InvalidArgument{"the `settings` for a dataset's rows cannot have tokens of their own"};
  check_replica_count(options.pool.replicas);
}

datasets::Dataset read_prompt_files(const Context& context, const std::vector<std::string>& paths,
                                    const datasets::ReadOptions& reading, const ColumnNames& renamed,
                                    const std::vector<std::string>& text_columns) {
  const TextRows naming{.renamed = renamed};
  datasets::ReadOptions as_written = reading;
  as_written.keep_json = true;
  datasets::Dataset inferred = datasets::Dataset::read(context, paths, as_written).settle();
  for (const datasets::Schema schema = inferred.schema(); const auto& field : schema->fields()) {
    const arrow::Type::type type = field->type()->id();
    const bool was_parsed = !arrow::is_nested(type) && !arrow::is_base_binary_like(type);
    const auto has_this_source = [&](const std::string& column) {
      return naming.is_source_of(column, field->name());
    };
    if (was_parsed && std::ranges::any_of(text_columns, has_this_source))
      as_written.types[field->name()] = "string";
  }
  return as_written.types == reading.types ? inferred
                                           : datasets::Dataset::read(context, paths, as_written).settle();
}

std::vector<TextField> column_text_or_nulls(const datasets::Batch& rows, const std::string& column) {
  return column_text(*rows, {}, column);
}

void require_prompt_columns(const datasets::Schema& schema, const std::string& new_column) {
  if (!has_column(*schema, "prompt") && !has_column(*schema, "messages")) {
    throw InvalidData{fmt::format(R"(there is no column "prompt" or "messages" (the columns are: {}))",
                                  fmt::join(schema->field_names(), ", "))};
  }
  if (new_column.empty()) throw InvalidArgument{"the column for the completions has no name"};
  if (!schema->GetAllFieldIndices(new_column).empty()) {
    throw InvalidData{fmt::format(
        R"(there is a column "{}" already; give the new one another name with --column)", new_column)};
  }
}

PromptRows::PromptRows(InferenceModel model, bool chat, const datasets::Batch& rows)
    : model_{std::move(model)},
      chat_{chat},
      prompts_{column_text_or_nulls(rows, "prompt")},
      messages_{column_text_or_nulls(rows, "messages")} {
  if (has_column(*rows->schema(), "tools"))
    warnings_.insert(R"(The column "tools" is not shown to the model)");
}

GenerationRequest PromptRows::request_for(std::size_t row, GenerationRequest settings) {
  GenerationRequest request = unchecked_request(row, std::move(settings));
  model_.check(request);
  return request;
}

GenerationRequest PromptRows::unchecked_request(std::size_t row, GenerationRequest settings) {
  const auto warn_of_key = [this](const std::string& key) {
    warnings_.insert(fmt::format(R"(The key "{:.80}" of some messages is not shown to the model)", key));
  };
  const auto answer = [&](const std::string& messages) {
    GenerationRequest request = model_.answer_messages(messages, settings, warn_of_key);
    if (parse_messages(messages).back().is_answer())
      warnings_.insert(
          "Some conversations end with the assistant's message; the model sees it, and writes another");
    return request;
  };
  const TextField& prompt = prompts_[row];
  if (const TextField& messages = messages_[row]) {
    if (prompt) warnings_.insert(R"(Some rows have both "messages" and "prompt"; their "messages" are used)");
    return answer(*messages);
  }
  if (!prompt) throw InvalidData{"it has no prompt"};
  if (is_list_of_messages(*prompt)) return answer(*prompt);
  if (model_.tokenizer() && model_.tokenizer()->drop_warning(*prompt))
    warnings_.insert("Some prompts have characters that the tokenizer has no token for, and leaves out");
  if (chat_) return model_.answer_user(*prompt, std::move(settings));
  if (const InferenceModelOptions& given = model_.files().options; given.chat_format || given.system_prompt)
    warnings_.insert("Without --chat, a prompt that is text gets no chat format and no system prompt");
  if (const auto hint = model_.hint_for_bare_prompt(*prompt)) warnings_.insert(*hint);
  return model_.continue_text(*prompt, std::move(settings));
}

datasets::Batch with_text_column(const datasets::Batch& rows, const std::string& name,
                                 const std::vector<TextField>& fields) {
  arrow::StringBuilder builder;
  for (const TextField& field : fields) require_ok(field ? builder.Append(*field) : builder.AppendNull());
  datasets::Column column;
  require_ok(builder.Finish(&column));
  const arrow::Result<datasets::Batch> wider = rows->AddColumn(rows->num_columns(), name, column);
  require_ok(wider.status());
  return *wider;
}

}  // namespace troupe::train
