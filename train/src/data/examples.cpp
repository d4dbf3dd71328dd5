#include "data/examples.hpp"

#include "data/text_rows.hpp"
#include "tokenizer/cached.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

namespace troupe::train {
namespace {

/// More than the rows that a shuffle mixes at one time.
constexpr std::uint64_t most_held_example_tokens = std::uint64_t{1} << 28U;

Conversation turns_at(const TextRows& rows, std::size_t row) {
  const Cell& prompt = rows.at("prompt", row);
  const Cell& completion = rows.at("completion", row);
  if (const Cell& messages = rows.at("messages", row)) {
    // Well-known datasets repeat the first message as "prompt", so only a second answer is in doubt.
    if (completion) throw InvalidData{R"(it has both "messages" and "completion"; keep one)"};
    return conversation_in(*messages);
  }
  if (!prompt && !completion) throw InvalidData{R"(it has neither "messages" nor "prompt" and "completion")"};
  Conversation conversation = prompt_in(prompt);
  conversation.push_back(answer_in(completion, "completion", conversation));
  return conversation;
}

Conversation conversation_at(const TextRows& rows, std::size_t row) {
  Conversation conversation = turns_at(rows, row);
  const Message system{"system", rows.at("system", row).value_or("")};
  if (system.content.empty() || conversation.front() == system) return conversation;
  if (conversation.front().role == "system")
    throw InvalidData{R"(its "system" differs from its first message; keep one)"};
  conversation.insert(conversation.begin(), system);
  return conversation;
}

ExampleBlock tokenize_rows(const TextRows& rows, const std::string& tokenizer_json,
                           const ExampleRecipe& recipe) {
  const ChatEncoder encoder{cached_tokenizer(tokenizer_json, recipe.tokenizer_name), recipe.style};
  std::vector<std::int32_t> tokens;
  std::vector<std::uint64_t> ends;
  ExampleCounts counts;
  rows.for_each([&](std::size_t row) {
    const EncodedChat chat = encoder.encode(conversation_at(rows, row));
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
}

}  // namespace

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
  read_text_rows(context, files, {"messages", "prompt", "completion", "system"}, options.locality,
                 [&](const TextRows& rows) {
                   if (in_flight.size() >= most_in_flight) collect_oldest();
                   CallOptions place{.spread = true, .locality = false};
                   if (locality && !options.consumers.empty()) {
                     place = {.node = options.consumers[examples.blocks.size() % options.consumers.size()]};
                   }
                   examples.blocks.push_back(
                       context.call<tokenize_rows>(place, rows, options.tokenizer_json, options.recipe));
                   in_flight.push_back(context.call<count_examples>(
                       {.spread = !locality, .locality = locality}, examples.blocks.back()));
                 });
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
    held_tokens_ += held_.emplace(number, examples_.blocks.at(number).get()).first->second.tokens.size();
  }
  const ExampleBlock& block = held_.at(number);
  const std::size_t row = block.ends.size() - (*end - index);
  const std::size_t first = row == 0 ? 0 : block.ends[row - 1];
  return block.tokens.span().subspan(first, block.ends[row] - first);
}

}  // namespace troupe::train
