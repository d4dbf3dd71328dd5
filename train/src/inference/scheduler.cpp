#include "inference/scheduler.hpp"

#include <algorithm>
#include <ranges>

namespace troupe::train {
namespace {

std::span<const std::int32_t> tokens_of_page(const ScheduledSequence& sequence, std::size_t index) {
  return std::span{sequence.tokens}.subspan(index * page_tokens, page_tokens);
}

/// The last page first, so that a prefix outlasts what follows it.
void release_pages(PageAllocator& pages, ScheduledSequence& sequence) {
  for (const Page page : std::views::reverse(sequence.pages)) pages.release(page);
  sequence.pages.clear();
}

void preempt_youngest(ScheduledPass& pass) {
  SchedulerState& state = pass.state;
  release_pages(state.pages, state.running.back());
  state.waiting.push_front(std::move(state.running.back()));
  state.running.pop_back();
  ++pass.preempted;
}

/// Gives the running sequence at `index` pages for all its tokens, unless it is itself pre-empted for that.
bool make_room(ScheduledPass& pass, std::size_t index) {
  SchedulerState& state = pass.state;
  while (index < state.running.size()) {
    ScheduledSequence& sequence = state.running[index];
    if (sequence.pages.size() >= pages_for(sequence.tokens.size())) return true;
    if (state.pages.available() == 0) {
      preempt_youngest(pass);
    } else {
      sequence.pages.push_back(state.pages.take());
    }
  }
  return false;
}

/// Starts the oldest waiting sequence, if there are pages for it and one to spare for each running one.
bool admit(SchedulerState& state) {
  ScheduledSequence& sequence = state.waiting.front();
  std::vector<Page> shared;
  Prefix prefix = PageAllocator::empty_prefix(sequence.adapter);
  // The last token is always computed, since its logits are needed.
  while ((shared.size() + 1) * page_tokens < sequence.tokens.size()) {
    const auto found = state.pages.find(prefix, tokens_of_page(sequence, shared.size()));
    if (!found) break;
    shared.push_back(found->page);
    prefix = found->prefix;
  }
  const std::size_t wanted = pages_for(sequence.tokens.size());
  const auto in_use = static_cast<std::size_t>(
      std::ranges::count_if(shared, [&](Page page) { return state.pages.is_used(page); }));
  if (wanted - in_use + state.running.size() > state.pages.available()) return false;

  for (const Page page : shared) state.pages.share(page);
  sequence.computed = shared.size() * page_tokens;
  sequence.reused = sequence.computed;
  sequence.prefix = prefix;
  sequence.pages = std::move(shared);
  while (sequence.pages.size() < wanted) sequence.pages.push_back(state.pages.take());
  state.running.push_back(std::move(sequence));
  state.waiting.pop_front();
  return true;
}

/// The pages that a chunk fills can be shared within the same pass, because each layer stores all its rows
/// before it attends.
std::size_t add_chunk(PageAllocator& pages, ScheduledSequence& sequence, std::size_t most) {
  const std::size_t count = std::min(sequence.tokens.size() - sequence.computed, most);
  const std::size_t full_before = sequence.computed / page_tokens;
  sequence.computed += count;
  for (std::size_t index = full_before; index < sequence.computed / page_tokens; ++index)
    sequence.prefix = pages.publish(sequence.pages[index], sequence.prefix, tokens_of_page(sequence, index));
  return count;
}

}  // namespace

ScheduledPass schedule(SchedulerState state, const PassBounds& bounds) {
  ScheduledPass pass{std::move(state)};
  std::vector<ScheduledSequence>& running = pass.state.running;
  std::size_t tokens_left = bounds.tokens;
  const auto include = [&](ScheduledSequence& sequence) {
    pass.chunks.push_back(add_chunk(pass.state.pages, sequence, tokens_left));
    tokens_left -= pass.chunks.back();
  };
  // Only the youngest can be partway through its prompt, so each of the others takes one token.
  for (std::size_t index = 0; make_room(pass, index); ++index) include(running[index]);
  while (pass.preempted == 0 && tokens_left != 0 && running.size() < bounds.sequences &&
         !pass.state.waiting.empty() && admit(pass.state)) {
    include(running.back());
  }
  return pass;
}

void remove_sequence(SchedulerState& state, std::uint64_t id) {
  if (const auto found = std::ranges::find(state.running, id, &ScheduledSequence::id);
      found != state.running.end()) {
    release_pages(state.pages, *found);
    state.running.erase(found);
  } else {
    std::erase_if(state.waiting, [id](const ScheduledSequence& sequence) { return sequence.id == id; });
  }
}

}  // namespace troupe::train
