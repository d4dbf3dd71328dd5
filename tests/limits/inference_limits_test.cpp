// Requests, engines and pools past the limits in docs/limits.md.

#include <troupe/actors/cluster_state.hpp>
#include <troupe/actors/monitoring.hpp>
#include <troupe/train/batch_inference.hpp>
#include <troupe/train/engine_pool.hpp>

#include "cap.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/inference/tiny_chat_model.hpp"

#include <catch2/catch.hpp>

#include <algorithm>
#include <atomic>

namespace troupe::testing {
namespace {

using Catch::Contains;

struct TinyInference {
  ScratchFolder folder;
  train::InferenceModel model{save_tiny_chat_model(folder / "model")};
  Runtime runtime = start_cluster();
};

}  // namespace

TEST_CASE_METHOD(TinyInference, "stop strings, engines and pools past their limits are refused", "[limits]") {
  const auto refusal_of_stops = [&](std::size_t count, std::size_t bytes) {
    return refusal_of(
        [&] { model.check({.prompt = {1}, .stop = std::vector(count, std::string(bytes, 's'))}); });
  };
  CHECK(refusal_of_stops(16, 1024) == "it was accepted");
  CHECK_THAT(refusal_of_stops(17, 1), Contains("17 stop strings") && Contains("16"));
  CHECK_THAT(refusal_of_stops(1, 1025), Contains("stop string") && Contains("to 1024"));

  const auto refusal = [&](const train::EnginePoolOptions& options) {
    return refusal_of([&] { const train::EnginePool pool{runtime, model, options}; });
  };
  CHECK_THAT(refusal({.replicas = 257}), Contains("257 replicas") && Contains("to 256"));
  CHECK_THAT(refusal({.engine = {.most_requests = 1025}}), Contains("1025 requests") && Contains("to 1024"));
  CHECK_THAT(refusal({.engine = {.pass_tokens = 65'537}}), Contains("65537 tokens") && Contains("to 65536"));
}

TEST_CASE_METHOD(TinyInference, "a request fails once 10 replicas are lost with it", "[limits]") {
  // A replica's notice comes before its first pass, so the request never gets a token.
  std::atomic<int> kills = 0;
  const auto kill_replica = [&](const std::string& /*notice*/) {
    for (const ActorInfo& actor : list_actors(runtime)) {
      if (actor.state != ActorInfo::State::Alive) continue;
      kill_actor(runtime, actor.id);
      ++kills;
    }
  };
  const train::EnginePool pool{runtime, model, {.on_notice = kill_replica}};
  CHECK_THROWS_WITH(pool.complete({{.prompt = {1}}}), Contains("10 replicas"));
  CHECK(kills >= 10);
}

TEST_CASE_METHOD(TinyInference, "skipped rows past the first 100 are only counted", "[limits]") {
  const std::string too_long = R"({"prompt": ")" + std::string(200, 'x') + "\"}\n";
  const std::string input = folder.write("rows.jsonl", repeated(too_long, 150) + R"({"prompt": "a"})");
  std::vector<std::string> notices;
  const auto keep = [&](const std::string& notice) { notices.push_back(notice); };
  CHECK(complete_file(runtime, model, input, folder / "out.jsonl", {.on_notice = keep}).skipped == 150);
  const auto notices_with = [&](const char* text) {
    return std::ranges::count_if(notices,
                                 [&](const std::string& notice) { return Contains(text).match(notice); });
  };
  CHECK(notices_with("rows.jsonl, row ") == 100);
  CHECK(notices_with("More rows are skipped") == 1);
}

}  // namespace troupe::testing
