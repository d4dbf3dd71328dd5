#include "inference/scheduler.hpp"

#include <catch2/catch.hpp>

#include <algorithm>
#include <numeric>
#include <random>

namespace troupe::train {
namespace {

/// Plays the engine's part. Each slot of its cache holds a hash of all that its keys would depend on.
class SimulatedEngine {
 public:
  SimulatedEngine(std::size_t pages, PassBounds bounds)
      : state{PageAllocator{pages}}, bounds_{bounds}, slots_(pages * page_tokens) {}

  /// Returns its id.
  std::uint64_t add(std::vector<std::int32_t> prompt, std::size_t new_tokens, std::uint32_t adapter = 0) {
    final_lengths_.push_back(prompt.size() + new_tokens);
    state.waiting.push_back({final_lengths_.size() - 1, std::move(prompt), adapter});
    return state.waiting.back().id;
  }

  [[nodiscard]] bool idle() const { return state.running.empty() && state.waiting.empty(); }

  /// Returns how many tokens it computed.
  std::size_t step() {
    const std::uint64_t oldest = state.running.empty() ? state.waiting.front().id : state.running.front().id;
    ScheduledPass pass = schedule(std::move(state), bounds_);
    state = std::move(pass.state);
    preemptions += pass.preempted;
    const std::size_t tokens = std::reduce(pass.chunks.begin(), pass.chunks.end());
    REQUIRE((pass.chunks.size() == state.running.size() && pass.chunks.size() <= bounds_.sequences &&
             tokens <= bounds_.tokens && std::ranges::count(pass.chunks, 0) == 0));
    REQUIRE((!state.running.empty() && state.running.front().id == oldest));

    for (std::size_t index = 0; index < pass.chunks.size(); ++index)
      store(state.running[index], pass.chunks[index]);
    std::vector<std::uint64_t> finished;
    for (ScheduledSequence& sequence : state.running) {
      REQUIRE(holds_own_tokens(sequence));
      if (sequence.computed < sequence.tokens.size()) continue;
      sequence.tokens.push_back(0);
      reused += std::exchange(sequence.reused, 0);
      if (sequence.tokens.size() == final_lengths_[sequence.id]) finished.push_back(sequence.id);
    }
    for (const std::uint64_t id : finished) remove_sequence(state, id);
    return tokens;
  }

  std::size_t drain() {
    std::size_t tokens = 0;
    while (!idle()) tokens += step();
    return tokens;
  }

  SchedulerState state;
  std::size_t preemptions = 0;
  std::size_t reused = 0;

 private:
  static std::vector<std::uint64_t> contents_of(const ScheduledSequence& sequence) {
    std::vector<std::uint64_t> contents(sequence.computed);
    std::uint64_t hash = sequence.adapter + 1;
    for (std::size_t at = 0; at < contents.size(); ++at)
      contents[at] = hash = hash * 1'000'003 + static_cast<std::uint64_t>(sequence.tokens[at]) + 1;
    return contents;
  }

  std::uint64_t& slot(const ScheduledSequence& sequence, std::size_t at) {
    return slots_.at(static_cast<std::size_t>(sequence.pages.at(at / page_tokens)) * page_tokens +
                     at % page_tokens);
  }

  void store(const ScheduledSequence& sequence, std::size_t chunk) {
    const std::vector<std::uint64_t> contents = contents_of(sequence);
    for (std::size_t at = contents.size() - chunk; at < contents.size(); ++at)
      slot(sequence, at) = contents[at];
  }

  bool holds_own_tokens(const ScheduledSequence& sequence) {
    std::size_t at = 0;
    return std::ranges::all_of(contents_of(sequence),
                               [&](std::uint64_t content) { return slot(sequence, at++) == content; });
  }

  PassBounds bounds_;
  std::vector<std::uint64_t> slots_;
  std::vector<std::size_t> final_lengths_;
};

TEST_CASE("random arrivals and cancellations keep every promise of the scheduler",
          "[SCHED-1][SCHED-2][SCHED-3][SCHED-4]") {
  std::size_t preemptions = 0;
  std::size_t reused = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    std::mt19937 random{seed};
    const std::size_t pages = 1 + random() % 14;
    const std::size_t sequences = 1 + random() % 6;
    SimulatedEngine engine{pages, {sequences, sequences + random() % 40}};
    for (int event = 0; event < 30; ++event) {
      // Prompts of zeros with at most one other token share their starts, with each other and with answers.
      std::vector<std::int32_t> prompt(1 + random() % std::min<std::size_t>(pages * page_tokens, 60));
      prompt[random() % prompt.size()] = static_cast<std::int32_t>(random() % 2);
      const std::size_t room = std::min<std::size_t>(pages * page_tokens - prompt.size(), 50);
      const std::size_t new_tokens = 1 + random() % (room + 1);
      const std::uint64_t id = engine.add(prompt, new_tokens, random() % 2);
      if (random() % 5 == 0) remove_sequence(engine.state, id - random() % 4);
      for (auto steps = random() % 12; steps != 0 && !engine.idle(); --steps) engine.step();
    }
    engine.drain();
    CHECK(engine.state.pages.available() == pages);
    preemptions += engine.preemptions;
    reused += engine.reused;
  }
  CHECK(preemptions > 50);
  CHECK(reused > 1000);
}

TEST_CASE("a shared prefix is computed once for each adapter, also within one pass") {
  SimulatedEngine engine{20, {4, 200}};
  const std::vector<std::int32_t> prompt(35, 7);
  for (int copy = 0; copy < 3; ++copy) engine.add(prompt, 1);
  CHECK(engine.step() == 35 + 3 + 3);
  engine.add(prompt, 1);
  CHECK(engine.drain() == 3);
  engine.add(prompt, 1, 1);
  CHECK(engine.drain() == 35);
}

TEST_CASE("a long prompt is read in chunks, while an older request gets a token in each pass") {
  SimulatedEngine engine{20, {2, 10}};
  engine.add({1}, 50);
  engine.add(std::vector<std::int32_t>(90, 2), 5);
  for (int pass = 0; pass < 10; ++pass) CHECK(engine.step() == 10);
  CHECK(engine.state.running.at(0).tokens.size() == 11);
  CHECK(engine.state.running.at(1).tokens.size() == 91);
}

}  // namespace
}  // namespace troupe::train
