// Flags, files, requests and stacks past the limits in docs/limits.md, through the `troupe` command.

#include "cap.hpp"
#include "cli/cluster/site.hpp"
#include "train/inference/tiny_chat_model.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <catch2/catch.hpp>

#include <algorithm>

namespace troupe::cli {
namespace {

using Catch::Contains;

struct CappedSite : Site {
  /// What a command says as it fails. It inherits the cap.
  [[nodiscard]] std::string refusal(const Words& arguments) const {
    const auto run = [&] {
      if (const Ran ran = troupe(arguments); ran.status != 0) throw InvalidArgument{ran.errors};
    };
    return testing::refusal_of(run, 256);
  }

  [[nodiscard]] std::string refusal_of_head(Words flags) const {
    flags.insert(flags.begin(), {"start", "--head", "--port", "0", "--http-port", "0"});
    return refusal(flags);
  }

  /// What `troupe job stack` prints for a script, once that has printed a number.
  [[nodiscard]] std::string stacks_of(const std::string& script) const {
    const std::string job = submit(script);
    std::ignore = pids(job, 1);
    std::string stacks = troupe({"job", "stack", job}).output;
    CHECK(troupe({"job", "stop", job}).status == 0);
    return stacks;
  }
};

std::size_t times_in(const std::string& text, const std::string& part) {
  std::size_t times = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++times;
  return times;
}

TEST_CASE_METHOD(CappedSite, "a head does not start with a flag or a PEM file past its limit", "[limits]") {
  CHECK_THAT(refusal_of_head({"--backfill", "604801"}), Contains("--backfill") && Contains("604800"));

  const std::string pem = folder.write("large.pem", "");
  const auto refusal_of_pem = [&](std::uint64_t bytes) {
    testing::stretched(pem, bytes);
    return refusal_of_head({"--http-cert", pem, "--http-key", pem});
  };
  CHECK_THAT(refusal_of_pem(4U << 20U), Contains("holds no certificate"));
  for (const std::uint64_t bytes : {(std::uint64_t{4} << 20U) + 1, std::uint64_t{8} << 30U})
    CHECK_THAT(refusal_of_pem(bytes), Contains("large.pem") && Contains("4 MiB"));
}

TEST_CASE_METHOD(CappedSite, "a head does not start with an autoscaler's config past a limit", "[limits]") {
  const std::string type = "node_types.a = {cpus = 1, max = 1}\n";
  const auto [lines, cause, limit] = GENERATE_REF(table<std::string, std::string, std::string>(
      {{type + "#" + std::string(32 << 10U, '-'), "scaling.toml", "32 KiB"},
       {"node_types.a = {cpus = 1, max = 10001}", "node_types.a.max", "to 10000"},
       {"node_types.a = {cpus = 1, min = 10001, max = 1}", "node_types.a.min", "to 10000"},
       {"node_types." + std::string(31, 'a') + " = {cpus = 1, max = 1}", "name", "up to 30"},
       {type + "idle_timeout = 10000001", "idle_timeout", "to 10000000"},
       {type + "start_timeout = 10000001", "start_timeout", "to 10000000"}}));
  const Path config = folder.write("scaling.toml", "provider = 'command'\ncommand = ['true']\n" + lines);
  CHECK_THAT(refusal_of_head({"--autoscale", config}), Contains(cause) && Contains(limit));
}

TEST_CASE_METHOD(CappedSite, "a node's drain time, and a job's key and priority, are limited", "[limits]") {
  start_head({"--backfill", "604800"});
  CHECK_THAT(refusal({"start", "--address", address, "--drain-for", "604801"}),
             Contains("--drain-for") && Contains("604800"));

  const auto post = [&](std::size_t key_length, int priority) {
    const Answer answer = http("POST /api/jobs/?key=" + std::string(key_length, 'k'),
                               Json{{"entrypoint", "true"}, {"priority", priority}}.dump());
    return fmt::format("{} {}", answer.status, answer.body);
  };
  CHECK_THAT(post(65, 0), Catch::StartsWith("400") && Contains("key") && Contains("64"));
  for (const int priority : {1'000'001, -1'000'001})
    CHECK_THAT(post(1, priority), Catch::StartsWith("400") && Contains("priority") && Contains("1000000"));
  CHECK_THAT(post(64, 1'000'000), Catch::StartsWith("200"));
  CHECK_THAT(post(63, -1'000'000), Catch::StartsWith("200"));
}

TEST_CASE_METHOD(CappedSite, "frames, threads and processes past the limits are left out of stacks",
                 "[limits]") {
  start_head();
  const std::string crowded = stacks_of("exec '" CROWDED_PROGRAM "' 300 16");
  CAPTURE(crowded);
  // The innermost frames are those of the C library.
  CHECK(times_in(crowded, "descend") > 90);
  CHECK(times_in(crowded, "descend") < 100);
  // A busy machine may run out of time at fewer threads.
  const std::size_t note = crowded.find("(only ");
  REQUIRE(note != std::string::npos);
  CHECK(std::stoi(crowded.substr(note + 6)) <= 256);

  const std::size_t large_frames = times_in(stacks_of("exec '" CROWDED_PROGRAM "' 0 16384"), "descend");
  CHECK((large_frames == 15 || large_frames == 16));

  CHECK_THAT(stacks_of("for i in $(seq 17); do sleep 600 & done; echo $$; wait"),
             Contains("only 16 processes"));
}

TEST_CASE_METHOD(CappedSite, "a model's commands refuse flags past their limits", "[limits]") {
  const std::string model = testing::save_tiny_chat_model(folder / "model");
  const auto [flag, most] =
      GENERATE(table<std::string, int>({{"--max-requests", 1024}, {"--pass-tokens", 65'536}}));
  CHECK_THAT(refusal({"generate", model, "--prompt", "a", flag, std::to_string(most + 1)}),
             Contains(std::to_string(most + 1)) && Contains(fmt::format("to {}", most)));
}

TEST_CASE_METHOD(Site, "a server refuses the 1,025th open request, although its queue has room", "[limits]") {
  rlimit descriptors{};
  REQUIRE(getrlimit(RLIMIT_NOFILE, &descriptors) == 0);
  descriptors.rlim_cur = descriptors.rlim_max;
  REQUIRE(setrlimit(RLIMIT_NOFILE, &descriptors) == 0);

  const std::string model = testing::save_tiny_chat_model(folder / "model", 100'000);
  const Background server{*this,
                          {"serve", model, "--port", "0", "--cache-tokens", "100000", "--max-requests", "1",
                           "--max-waiting", "2000"}};
  REQUIRE(eventually([&] { return server.output().find("/v1\n") != std::string::npos; }));
  const std::string announced = server.output().substr(0, server.output().find("/v1\n"));
  http_port = announced.substr(announced.rfind(':') + 1);

  const std::string body = R"({"prompt": "a", "max_tokens": 99000, "ignore_eos": true})";
  const std::string request =
      fmt::format("POST /v1/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}",
                  body.size(), body);
  std::vector<Descriptor> connections;
  connections.reserve(1025);
  while (connections.size() < 1025) connections.push_back(send(request));
  auto answered = connections.end();
  REQUIRE(eventually([&] {
    answered = std::ranges::find_if(connections, [](const Descriptor& one) { return one.ready_within(0); });
    return answered != connections.end();
  }));
  const Answer answer = answer_on(*answered);
  CHECK(answer.status == 429);
  CHECK_THAT(answer.body, Contains("1024 requests are open"));
}

}  // namespace
}  // namespace troupe::cli
