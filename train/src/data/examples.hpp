#pragma once

#include <troupe/runtime/array.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>

#include "chat/chat.hpp"
#include "data/column_names.hpp"

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

MSGPACK_ADD_ENUM(troupe::train::ChatFormat)

namespace troupe::train {

/// What some rows hold that is not trained on.
struct RowWarnings {
  std::map<std::string, std::string> sentences;  ///< Each with the first row that it is about.
  std::set<std::string> unused_columns;
  std::optional<std::string> drop_warning;  ///< The tokenizer's first.

  /// Past a limit of different sentences, one more says that there are others.
  void add(const std::string& sentence, const std::string& place);
  void add(const RowWarnings& later);

  MSGPACK_DEFINE(sentences, unused_columns, drop_warning)
};

struct ExampleCounts {
  std::uint64_t rows = 0;       ///< That are kept.
  std::uint64_t truncated = 0;  ///< Rows that were too long, whether kept or not.
  std::uint64_t dropped = 0;    ///< Truncated rows in which no answer token was left.
  std::uint64_t tokens = 0;
  std::uint64_t longest = 0;  ///< In inputs, which are all of a row's tokens but the last.
  RowWarnings warnings;

  MSGPACK_DEFINE(rows, truncated, dropped, tokens, longest, warnings)
};

/// Some tokenized conversations, end to end.
struct ExampleBlock {
  Array<std::int32_t> tokens;  ///< A token that has no loss is stored as ~token, which is negative.
  Array<std::uint64_t> ends;
  ExampleCounts counts;

  MSGPACK_DEFINE(tokens, ends, counts)
};

/// The conversations of instruction tuning, in blocks that stay in the cluster while a copy of this lives.
struct Examples {
  std::vector<Future<ExampleBlock>> blocks;
  std::vector<std::uint64_t> ends;  ///< How many rows there are up to the end of each block.
  ExampleCounts counts;

  MSGPACK_DEFINE(blocks, ends, counts)
};

/// How a row becomes tokens.
struct ExampleRecipe {
  ChatStyle style;
  std::string tokenizer_name;
  std::uint64_t vocabulary = 0;
  std::uint64_t most_inputs = 0;
  bool has_style = true;  ///< Without one, and a tokenizer, only rows of token ids can be read.

  MSGPACK_DEFINE(style.format, style.start, style.end, style.system_prompt, style.before_tools,
                 style.after_tools, style.date_lines, style.keeps_argument_text, style.prompt_opens_think,
                 style.space_before_question, style.space_before_answer, style.space_after_answer,
                 tokenizer_name, vocabulary, most_inputs, has_style)
};

struct ExampleOptions {
  ExampleRecipe recipe;
  Future<std::string> tokenizer_json;
  std::optional<bool> locality;  ///< On: blocks are made on the `consumers`' nodes. Off: on all in turn.
  std::vector<NodeId> consumers;
  ColumnNames renamed;
};

void add_example_tasks(Registry& code);

/// Reads rows in any format that RowReader knows, and tokenizes them as tasks. Throws an Error that names the
/// first bad row.
[[nodiscard]] Examples read_examples(const Context& context, const std::vector<std::string>& files,
                                     const ExampleOptions& options);

/// Throws InvalidData if one of `tokens` is outside a model's vocabulary.
void require_in_vocabulary(std::span<const std::int32_t> tokens, std::uint64_t vocabulary);

/// Finds rows in their blocks, fetching each when it is first needed. For one thread at a time.
class ExampleReader {
 public:
  explicit ExampleReader(Examples examples) : examples_{std::move(examples)} {}

  /// As in ExampleBlock, and valid until the next call.
  [[nodiscard]] std::span<const std::int32_t> row(std::uint64_t index);

 private:
  Examples examples_;
  std::map<std::size_t, ExampleBlock> held_;
  std::uint64_t held_tokens_ = 0;
};

}  // namespace troupe::train
