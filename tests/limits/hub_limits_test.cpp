// Names, and a hub's answers, past the limits in docs/limits.md.

#include <troupe/train/hub.hpp>

#include "cap.hpp"
#include "train/hub/hub_fixture.hpp"

#include <catch2/catch.hpp>

namespace troupe::testing {
namespace {

using Catch::Contains;

struct CappedHub : HubFixture {
  /// The cap also covers the hub's threads and its copy of an answer.
  [[nodiscard]] std::string refusal(const std::string& name = "acme/tiny") const {
    return refusal_of([&] { find(name); }, 256);
  }
};

}  // namespace

TEST_CASE_METHOD(CappedHub, "a name past its length is refused before the hub is asked", "[limits]") {
  const std::string longest(96, 'n');
  CHECK(train::is_hub_name(longest + "/" + longest, home.path()));
  for (const std::string& name : {longest + "n/tiny", "acme/n" + longest}) {
    CHECK_FALSE(train::is_hub_name(name, home.path()));
    CHECK_THAT(refusal(name), Contains("96 characters"));
  }
  CHECK_THAT(refusal("acme/tiny@refs/" + std::string(201, 'r')), Contains("200 bytes"));
  CHECK(hub.take_requests().empty());

  const std::string revision(200, 'r');
  hub.publish(files, revision);
  CHECK(refusal("acme/tiny@" + revision) == "it was accepted");
}

TEST_CASE_METHOD(CappedHub, "a file's name from the hub is refused for its length", "[limits]") {
  const auto refusal_of_shard = [&](std::size_t bytes) {
    const std::string ending = ".safetensors";
    const std::string shard = std::string(bytes - ending.size(), 's') + ending;
    hub.publish({{"config.json", "{}"},
                 {"model.safetensors.index.json", R"({"weight_map": {"w": ")" + shard + R"("}})"},
                 {shard, weights}});
    return refusal();
  };
  CHECK_THAT(refusal_of_shard(201), Contains("weight_map") && Contains("200 bytes"));
  CHECK(refusal_of_shard(200) == "it was accepted");
}

TEST_CASE_METHOD(CappedHub, "the hub's list of files is refused for its size", "[limits]") {
  hub.inject(
      [](const HubRequest& /*request*/, HubReply& reply) { reply.body.resize((32U << 20U) + 1, ' '); });
  CHECK_THAT(refusal(), Contains("33554432 bytes"));
}

TEST_CASE_METHOD(CappedHub, "the hub's headers are refused for their size", "[limits]") {
  hub.inject([](const HubRequest& /*request*/, HubReply& reply) {
    for (int header = 0; header < 1024; ++header)
      reply.headers["X-" + std::to_string(header)] = std::string(1024, 'x');
  });
  // A libcurl that has a lower limit of its own refuses them first.
  CHECK_THAT(refusal(), Contains("headers"));
}

}  // namespace troupe::testing
