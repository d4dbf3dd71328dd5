// Settings of LoRA and GRPO, and what ranks exchange, past the limits in docs/limits.md.

#include <troupe/gpu/watchdog.hpp>
#include <troupe/train/gang.hpp>
#include <troupe/train/grpo.hpp>

#include "api_code.hpp"
#include "cap.hpp"
#include "config/config_rules.hpp"
#include "data/examples.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/hub/hub_fixture.hpp"

#include <sys/mman.h>
#include <catch2/catch.hpp>

namespace troupe::testing {
namespace {

using Catch::Contains;

/// The text is pages of zeros, which take no memory until they are written.
std::string refusal_of_gather(train::Member& member, std::size_t bytes) {
  void* zeros = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (zeros == MAP_FAILED) throw_errno("cannot map the text");
  std::string refusal =
      refusal_of([&] { std::ignore = member.gather({static_cast<const char*>(zeros), bytes}); });
  munmap(zeros, bytes);
  return refusal;
}

void fail_with_refusal_of_gather(train::Member& member, const std::size_t& bytes) {
  throw std::runtime_error{refusal_of_gather(member, bytes)};
}

}  // namespace

void add_trainer_limits_code(Registry& code) {
  train::add_gang_function<fail_with_refusal_of_gather>(code, "fail_with_refusal_of_gather");
}

TEST_CASE("LoRA's and GRPO's settings are accepted up to their limits and no further", "[limits]") {
  ScratchFolder folder;
  const std::filesystem::path file = folder.write("grpo.toml", R"(
    model.from = "./model"
    data.train = "rows.jsonl"
    run = {steps = 1, batch = 1}
    grpo = {reward_command = ["true"], generations = 2}
  )");
  const auto refusal = [&](const std::string& assignment) {
    return refusal_of([&] {
      train::check_config(train::grpo::read_config(file, {assignment}).training,
                          {.layers = 1, .heads = 1, .width = 8, .context = 16, .vocabulary = 256});
    });
  };
  const auto [key, most, past] = GENERATE(table<std::string, std::string, std::string>(
      {{"lora.rank", "4096", "4097"},
       {"lora.alpha", "1e15", "1.1e15"},
       {"grpo.generations", "1024", "1025"},
       {"run.batch", "32768", "32769"},  // With two generations, that is 65,536 completions.
       {"grpo.max_completion_tokens", "16777216", "16777217"},
       {"grpo.iterations", "1000", "1001"},
       {"grpo.engines", "256", "257"}}));
  CAPTURE(key);
  CHECK(refusal(key + "=" + most) == "it was accepted");
  CHECK_THAT(refusal(key + "=" + past), Contains(key) && Contains(most));
}

TEST_CASE("a sliding window is accepted up to its limit and no further", "[limits]") {
  ScratchFolder folder;
  const std::filesystem::path file = folder.write("run.toml", R"(
    model = {architecture = "mistral", layers = 1, heads = 1, width = 8, context = 16, vocabulary = 256}
    data.train = "rows.jsonl"
    run.steps = 1
  )");
  const auto refusal = [&](const std::string& assignment) {
    return refusal_of([&] { train::check_shape(train::read_config(file, {assignment}).model.shape); });
  };
  CHECK(refusal("model.sliding_window=2147483647") == "it was accepted");
  CHECK_THAT(refusal("model.sliding_window=2147483648"), Contains("window") && Contains("to 2147483647"));
}

TEST_CASE("different warnings about rows past the first 100 become one", "[limits]") {
  train::RowWarnings run;
  for (int block = 0; block < 3; ++block) {
    train::RowWarnings own;
    for (int row = 0; row < 150; ++row) own.add("warning " + std::to_string(block * 150 + row), "a row");
    CHECK(own.sentences.size() == 101);
    run.add(own);
  }
  REQUIRE(run.sentences.size() == 101);
  CHECK_THAT(run.sentences.begin()->first, Contains("more warnings") && Contains("100"));
}

TEST_CASE("a text of 2 GiB is refused before the ranks copy it", "[limits]") {
  const Runtime runtime = start_cluster();
  train::Gang gang{runtime, {.workers = 1}};
  CHECK_THROWS_WITH(gang.run<fail_with_refusal_of_gather>(std::size_t{2} << 30U), Contains("2 GiB"));
}

TEST_CASE("the grace time of a stuck call is accepted up to its limit and no further", "[limits]") {
  const auto refusal = [](const char* seconds) {
    TestEnvironment environment;
    environment.set("TROUPE_STUCK_CALL_GRACE", seconds);
    return refusal_of([] { const gpu::Watchdog watchdog; });
  };
  CHECK(refusal("1000000") == "it was accepted");
  for (const char* seconds : {"1000001", "4294967297"})
    CHECK_THAT(refusal(seconds), Contains("TROUPE_STUCK_CALL_GRACE") && Contains("to 1000000"));
}

}  // namespace troupe::testing
