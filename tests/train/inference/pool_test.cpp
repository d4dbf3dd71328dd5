#include <troupe/actors/cluster_state.hpp>
#include <troupe/train/train.hpp>

#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/inference/tiny_chat_model.hpp"

#include <catch2/catch.hpp>

#include <csignal>

namespace troupe::train {
namespace {

using testing::eventually;

struct PoolSite {
  [[nodiscard]] GenerationRequest endless(std::uint64_t seed) const {
    return model.continue_text(
        "Go on",
        {.max_tokens = SIZE_MAX, .top_k = 3, .seed = seed, .ignore_end_tokens = true, .past_context = true});
  }

  static void await_replicas(const EnginePool& pool) {
    REQUIRE(eventually([&] { return std::ranges::all_of(pool.status().replicas, &ReplicaStatus::ready); }));
  }

  testing::ScratchFolder folder;
  InferenceModel model{testing::save_tiny_chat_model(folder / "model")};
  Runtime runtime = testing::start_cluster({.nodes = 2});
};

TEST_CASE_METHOD(PoolSite, "requests go on with the same tokens although replicas are killed", "[POOL-1]") {
  const std::size_t replicas = GENERATE(1, 2);
  const EnginePool pool{runtime, model, {.replicas = replicas, .on_notice = [](const std::string&) {}}};
  std::vector<GenerationRequest> requests{endless(1), endless(2), endless(3)};
  RequestStream stream = pool.open_stream();
  stream.submit(requests);  // No replica has loaded yet.
  std::vector<Completion> got(requests.size());
  const auto await_a_token_of_each = [&] {
    for (const auto& [id, added] : stream.next({})) got[id].append(added);
    std::set<RequestId> heard;
    REQUIRE(eventually([&] {
      for (const auto& [id, added] : stream.next({})) got[*heard.insert(id).first].append(added);
      return heard.size() == requests.size();
    }));
  };
  const auto replacements = [&] {
    std::uint64_t count = 0;
    for (const ReplicaStatus& replica : pool.status().replicas) count += replica.replacements;
    return count;
  };
  for (std::uint64_t kills = 1; kills <= 3; ++kills) {
    await_a_token_of_each();
    await_replicas(pool);
    std::vector<TaskInfo> calls;
    REQUIRE(eventually([&] { return !(calls = list_tasks(runtime)).empty(); }));
    kill(calls.front().pid, SIGKILL);
    REQUIRE(eventually([&] { return replacements() == kills; }));
  }
  await_a_token_of_each();

  for (std::size_t index = 0; index < requests.size(); ++index)
    requests[index].max_tokens = got[index].tokens.size();
  const std::vector<Completion> expected = Generator{model}.complete(requests);
  for (std::size_t index = 0; index < requests.size(); ++index) {
    CHECK(got[index].token_ids() == expected[index].token_ids());
    CHECK(expected[index].text.starts_with(got[index].text));
  }
}

TEST_CASE_METHOD(PoolSite,
                 "a full pool refuses requests, and a caller that leaves frees its places and pages") {
  const EnginePool pool{runtime, model, {.engine = {.most_requests = 1}, .most_waiting = 1}};
  const GenerationRequest brief{.prompt = {1}, .max_tokens = 1};
  {
    RequestStream stream = pool.open_stream();
    CHECK_THROWS_AS(stream.submit({brief, brief, brief}), LimitExceeded);
    stream.submit({endless(1), endless(2)});
    CHECK_THROWS_WITH(pool.complete({brief}), Catch::Contains("the queue is full"));
    REQUIRE(eventually([&] { return pool.status().replicas[0].engine.generated_tokens > 0; }));
    CHECK(pool.status().queued == 1);
  }
  CHECK(eventually([&] {
    const EngineStats engine = pool.status().replicas[0].engine;
    return engine.running + engine.waiting + engine.used_pages == 0;
  }));
  CHECK(pool.complete({brief, brief}).at(1).tokens.size() == 1);
}

TEST_CASE_METHOD(PoolSite, "a prompt goes to the replica that holds its start, if locality is on") {
  const bool locality = GENERATE(true, false);
  const EnginePool pool{runtime, model, {.replicas = 2, .locality = locality}};
  await_replicas(pool);
  const auto prompt = [](std::int32_t token) {
    return GenerationRequest{.prompt = std::vector(40, token), .max_tokens = 1};
  };
  static_cast<void>(pool.complete({prompt(1), prompt(2)}));
  CHECK(pool.complete({prompt(2)}).at(0).cached_tokens == (locality ? 32 : 0));
}

TEST_CASE_METHOD(PoolSite, "a model that no replica can load fails its requests with the cause") {
  const EnginePool pool{runtime, model, {.engine = {.cache_tokens = INT32_MAX}}};
  CHECK_THROWS_WITH(pool.complete({endless(1)}),
                    Catch::Contains("a key-value cache of 2147483648 tokens needs"));
}

}  // namespace
}  // namespace troupe::train

void troupe::testing::register_code(Registry& code) { train::add_to(code); }
