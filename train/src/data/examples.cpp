#include "data/examples.hpp"

#include "data/row_reader.hpp"
#include "tokenizer/cached.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

namespace troupe::train {
namespace {

/// More than the rows that a shuffle mixes at one time.
constexpr std::uint64_t most_held_example_tokens = std::uint64_t{1} << 28U;

constexpr std::size_t most_row_warnings = 100;

EncodedChat encode_row(RowReader& reader, const std::optional<ChatEncoder>& encoder) {
  if (reader.has_token_ids()) return reader.token_ids();
  const Conversation conversation = reader.conversation();
  if (!encoder)
    throw InvalidData{R"(it is a conversation among rows of "input_ids", so set data.chat_format)"};
  return encoder->encode(conversation, encoder->style().lists_tools() ? reader.tools() : Tools{});
}

ExampleBlock tokenize_rows(const TextRows& rows, const std::string& tokenizer_json,
                           const ExampleRecipe& recipe) {
  std::optional<ChatEncoder> encoder;
  if (recipe.has_style)
    encoder.emplace(cached_tokenizer(tokenizer_json, recipe.tokenizer_name), recipe.style);
  std::vector<std::int32_t> tokens;
  std::vector<std::uint64_t> ends;
  ExampleCounts counts;
  RowWarnings& warnings = counts.warnings;
  warnings.unused_columns = unknown_columns(rows);
  rows.for_each([&](std::size_t row) {
    RowReader reader{rows, row};
    const EncodedChat chat = encode_row(reader, encoder);
    reader.add_unread_columns(warnings.unused_columns);
    for (const std::string& sentence : chat.warnings) warnings.add(sentence, rows.place_of(row));
    if (chat.drop_warning && !warnings.drop_warning)
      warnings.drop_warning = fmt::format("{} (first in {})", *chat.drop_warning, rows.place_of(row));
    // The first token is only ever an input.
    if (chat.tokens.empty() || std::count(chat.in_answer.begin() + 1, chat.in_answer.end(), true) == 0) {
      warnings.add("a row in which no token has a loss is left out", rows.place_of(row));
      return;
    }
    require_in_vocabulary(chat.tokens, recipe.vocabulary);
    std::size_t length = std::min<std::size_t>(chat.tokens.size(), recipe.most_inputs + 1);
    if (length < chat.tokens.size()) ++counts.truncated;
    while (length > 0 && !chat.in_answer[length - 1]) --length;  // Nothing is learned from what follows.
    if (length < 2) {
      ++counts.dropped;
      return;
    }
    for (std::size_t at = 0; at < length; ++at)
      tokens.push_back(chat.in_answer[at] ? chat.tokens[at] : ~chat.tokens[at]);
    ends.push_back(tokens.size());
    counts.longest = std::max<std::uint64_t>(counts.longest, length - 1);
  });
  counts.rows = ends.size();
  counts.tokens = tokens.size();
  return {std::move(tokens), std::move(ends), counts};
}

/// So that the driver need not fetch the block.
ExampleCounts count_examples(const ExampleBlock& block) { return block.counts; }

void add_counts(ExampleCounts& total, const ExampleCounts& more) {
  total.rows += more.rows;
  total.truncated += more.truncated;
  total.dropped += more.dropped;
  total.tokens += more.tokens;
  total.longest = std::max(total.longest, more.longest);
  total.warnings.add(more.warnings);
}

}  // namespace

void RowWarnings::add(const std::string& sentence, const std::string& place) {
  static const std::string overflow =
      fmt::format("there are more warnings about rows than the {} shown", most_row_warnings);
  const bool has_room = sentences.size() - sentences.count(overflow) < most_row_warnings;
  sentences.emplace(has_room || sentences.contains(sentence) ? sentence : overflow, place);
}

void RowWarnings::add(const RowWarnings& later) {
  for (const auto& [sentence, place] : later.sentences) add(sentence, place);
  unused_columns.insert(later.unused_columns.begin(), later.unused_columns.end());
  if (!drop_warning) drop_warning = later.drop_warning;
}

void add_example_tasks(Registry& code) {
  code.add<tokenize_rows>("troupe.train.tokenize_rows").add<count_examples>("troupe.train.count_examples");
}

void require_in_vocabulary(std::span<const std::int32_t> tokens, std::uint64_t vocabulary) {
  for (const std::int32_t token : tokens) {
    if (static_cast<std::uint64_t>(token) < vocabulary) continue;
    throw InvalidData{fmt::format("token {} is outside the model's vocabulary of {}", token, vocabulary)};
  }
}

Examples read_examples(const Context& context, const std::vector<std::string>& files,
                       const ExampleOptions& options) {
  const bool locality = options.locality.value_or(context.locality());
  std::size_t most_in_flight = 2;
  for (const NodeInfo& node : context.nodes()) {
    if (node.alive) most_in_flight += 2 * static_cast<std::size_t>(node.capacity.cpus);
  }
  Examples examples;
  std::deque<Future<ExampleCounts>> in_flight;
  const auto collect_oldest = [&] {
    add_counts(examples.counts, in_flight.front().get());
    in_flight.pop_front();
    examples.ends.push_back(examples.counts.rows);
  };
  const auto launch = [&](const TextRows& rows) {
    if (in_flight.size() >= most_in_flight) collect_oldest();
    CallOptions place{.spread = true, .locality = false};
    if (locality && !options.consumers.empty()) {
      place = {.node = options.consumers[examples.blocks.size() % options.consumers.size()]};
    }
    examples.blocks.push_back(
        context.call<tokenize_rows>(place, rows, options.tokenizer_json, options.recipe));
    in_flight.push_back(
        context.call<count_examples>({.spread = !locality, .locality = locality}, examples.blocks.back()));
  };
  read_text_rows(context, files, {example_columns.begin(), example_columns.end()}, options.locality, launch,
                 options.renamed);
  while (!in_flight.empty()) collect_oldest();
  return examples;
}

std::span<const std::int32_t> ExampleReader::row(std::uint64_t index) {
  const auto end = std::ranges::upper_bound(examples_.ends, index);
  const auto number = static_cast<std::size_t>(end - examples_.ends.begin());
  if (!held_.contains(number)) {
    if (held_tokens_ > most_held_example_tokens) {
      held_.clear();
      held_tokens_ = 0;
    }
    held_.emplace(number, examples_.blocks.at(number).get());
    held_tokens_ += held_.at(number).tokens.size();
  }
  const ExampleBlock& block = held_.at(number);
  const std::size_t row = block.ends.size() - (*end - index);
  const std::size_t first = row == 0 ? 0 : block.ends[row - 1];
  return block.tokens.span().subspan(first, block.ends[row] - first);
}

}  // namespace troupe::train
