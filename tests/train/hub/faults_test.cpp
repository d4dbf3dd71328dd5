// A hub that refuses, fails or lies.

#include "hub_fixture.hpp"
#include "support/small_disk.hpp"

#include <climits>

namespace troupe::testing {
namespace {

using Catch::Contains;
using RangeHeaders = std::vector<std::string>;

TEST_CASE_METHOD(HubFixture, "a download that keeps breaking goes on while each try brings something") {
  const bool has_length = GENERATE(true, false);
  break_weights(INT_MAX, [=](HubReply& reply) {
    reply.cut_after = 10'000;
    if (!has_length) reply.headers["Content-Length"] = "";
  });
  CHECK(holds(find(), files));
  const RangeHeaders ranges = downloads_of("model.safetensors");
  REQUIRE(ranges.size() == 10);
  CHECK(ranges.back() == "bytes=90000-");
}

TEST_CASE_METHOD(HubFixture, "tries are bounded, and the next call resumes", "[HUB-2]") {
  break_weights(INT_MAX, [](HubReply& reply) { reply.cut_after = reply.status == 200 ? 300 : 0; });
  CHECK_THAT(failure<IoError>(), Contains("model.safetensors") && Contains("gave up after 5 tries"));
  CHECK(downloads_of("model.safetensors").size() == 5);
  CHECK(!exists(weights_blob));
  hub.inject({});
  CHECK(holds(find(), files));
  CHECK(downloads_of("model.safetensors") == RangeHeaders{"bytes=300-"});
}

TEST_CASE_METHOD(HubFixture, "a server that does not do ranges is no trap") {
  home.write(weights_partial.string(), weights.substr(0, 300));
  SECTION("it sends the whole file") {
    break_weights(INT_MAX, [&](HubReply& reply) { reply = {.body = weights}; });
    CHECK(holds(find(), files));
    CHECK(downloads_of("model.safetensors").size() == 1);
  }
  SECTION("it always breaks at the same byte") {
    break_weights(INT_MAX, [&](HubReply& reply) { reply = {.body = weights, .cut_after = 900}; });
    CHECK_THAT(failure<IoError>(), Contains("gave up"));
  }
  SECTION("it sends another part") {
    break_weights(1, [](HubReply& reply) { reply.headers["Content-Range"] = "bytes 30-99999/100000"; });
    CHECK(holds(find(), files));
    CHECK(downloads_of("model.safetensors") == RangeHeaders{"bytes=300-", ""});
  }
  SECTION("it sends a page instead") {
    break_weights(1, [](HubReply& reply) { reply = {.body = "<html>Sign in</html>"}; });
    CHECK_THAT(failure<InvalidData>(), Contains("20 bytes, but 100000 were announced"));
    CHECK(file_size(weights_partial) == 300);
  }
}

TEST_CASE_METHOD(HubFixture, "damaged content never enters the cache", "[HUB-2]") {
  const std::string file = GENERATE("config.json", "model.safetensors");
  const int times = GENERATE(1, 2);
  hub.inject([=, left = times](const HubRequest& request, HubReply& reply) mutable {
    if (request.downloads(file) && left-- > 0) ++reply.body[1];
  });
  if (times == 2) {
    CHECK_THAT(failure<InvalidData>(), Contains(file + " arrived twice with a checksum other than"));
    CHECK(!exists(cached / "blobs" / FakeHub::etag_of(file, files[file])));
  }
  CHECK(holds(find(), files));
  CHECK_THAT(notices, Contains("checksum is wrong"));
}

TEST_CASE_METHOD(HubFixture, "more bytes than were announced are refused", "[HUB-2]") {
  break_weights(1, [](HubReply& reply) {
    reply.body += "more";
    reply.headers["Content-Length"] = "";
  });
  CHECK_THAT(failure<InvalidData>(), Contains("longer than the 100000 bytes"));
  CHECK(!exists(weights_blob));
}

TEST_CASE_METHOD(HubFixture, "a mirror whose ETags are no checksums works, with a notice") {
  hub.inject([](const HubRequest& request, HubReply& reply) {
    if (request.asks_about("model.safetensors"))
      reply = {.headers = {{"ETag", R"(W/"abc-1")"}, {"Content-Length", ""}}};
  });
  CHECK(holds(find(), files));
  CHECK(exists(cached / "blobs/abc-1"));
  CHECK_THAT(notices, Contains("no checksum for model.safetensors"));
}

TEST_CASE_METHOD(HubFixture, "every kind of request is tried again when the hub is busy") {
  const int status = GENERATE(408, 429, 503);
  hub.inject([=, seen = std::map<std::string, int>{}](const HubRequest& request, HubReply& reply) mutable {
    if (seen[request.method + request.path]++ == 0) reply = {.status = status, .body = "busy"};
  });
  CHECK(holds(find(), files));
  CHECK_THAT(notices, Contains("HTTP " + std::to_string(status)));
}

TEST_CASE_METHOD(HubFixture, "the hub sets the pause up to a limit, and a stop ends it") {
  const auto [header, value, notice] =
      GENERATE(table<std::string, std::string, std::string>({{"Retry-After", "42", "in 42 s"},
                                                             {"RateLimit", R"("api";r=0;t=17)", "in 17 s"},
                                                             {"Retry-After", "9999", "in 60 s"}}));
  const HubReply busy{.status = 429, .headers = {{header, value}}};
  hub.inject([=](const HubRequest&, HubReply& reply) { reply = busy; });
  options.stop_requested = [&] { return !notices.empty(); };
  CHECK_THROWS_AS(find(), Cancelled);
  CHECK_THAT(notices, Contains(notice));
}

TEST_CASE_METHOD(HubFixture, "a silent server is given up on") {
  const bool at_listing = GENERATE(true, false);
  hub.inject([=](const HubRequest& request, HubReply& reply) {
    if (request.is_listing() == at_listing) reply.hold_after = 0;
  });
  adjust = [=](train::hub::HubSettings& settings) {
    (at_listing ? settings.metadata_timeout : settings.download_timeout) = std::chrono::milliseconds{50};
    settings.attempts = 1;
  };
  // On a busy machine, libcurl's own limits may pass first.
  CHECK_THAT(failure<IoError>(),
             Contains("sent nothing for 0.05 s") || Contains("time", Catch::CaseSensitive::No));
}

TEST_CASE_METHOD(HubFixture, "a stop keeps what has arrived") {
  break_weights(1, [](HubReply& reply) { reply.hold_after = 500; });
  bool stop = false;
  options.on_progress = [&](const train::DownloadProgress& progress) { stop = progress.done == 500; };
  options.stop_requested = [&] { return stop; };
  CHECK_THROWS_AS(find(), Cancelled);
  options = {};
  CHECK(holds(find(), files));
  CHECK(downloads_of("model.safetensors") == RangeHeaders{"", "bytes=500-"});
}

TEST_CASE_METHOD(HubFixture, "when the hub cannot be asked, a cached snapshot is used at once") {
  const HubReply broken = GENERATE(HubReply{.status = 503}, HubReply{.body = "<html>"},
                                   HubReply{.body = "{}", .cut_after = 0}, HubReply{.status = 401});
  const auto fault = [=](const HubRequest&, HubReply& reply) { reply = broken; };
  hub.inject(fault);
  CHECK_THAT(failure<Error>(), Contains("there is no local folder acme/tiny, and ") && Contains(hub.url()));
  hub.inject({});
  const std::filesystem::path folder = find();
  hub.take_requests();
  hub.inject(fault);
  CHECK(find() == folder);
  CHECK(hub.take_requests().size() == 1);
  CHECK_THAT(notices, Contains("Using the cached copy of acme/tiny (commit " + commit.substr(0, 7) + ")"));
}

TEST_CASE_METHOD(HubFixture, "a missing, private or gated model is explained") {
  CHECK_THAT(failure<NotFound>("acme/tyni"),
             Contains("no local folder acme/tyni") && Contains("no such model") && Contains("set HF_TOKEN"));
  CHECK(hub.take_requests().size() == 1);

  environment.set("HF_TOKEN", "hf_secret");
  hub.inject([](const HubRequest& request, HubReply& reply) {
    if (!request.is_listing()) reply = {.status = 403, .headers = {{"X-Error-Code", "GatedRepo"}}};
  });
  CHECK_THAT(failure<NotFound>(), Contains("no local folder acme/tiny") && Contains("is gated") &&
                                      Contains(hub.url() + "/acme/tiny") &&
                                      Contains("the token in HF_TOKEN") && !Contains("hf_secret"));
  hub.inject([](const HubRequest&, HubReply& reply) {
    reply = {.status = 401, .headers = {{"X-Error-Message", "Invalid credentials in Authorization header"}}};
  });
  CHECK_THAT(failure<NotFound>(), Contains("does not accept the token in HF_TOKEN"));
  CHECK(!exists(home / "hub"));
}

TEST_CASE_METHOD(HubFixture, "the token goes to the hub and not to where it redirects", "[HUB-1]") {
  home.write("token", "hf_secret\n");
  find();
  int to_storage = 0;
  for (const HubRequest& request : hub.take_requests()) {
    CHECK(request.authorization == (request.to_storage ? "" : "Bearer hf_secret"));
    to_storage += request.to_storage ? 1 : 0;
  }
  CHECK(to_storage == 1);
}

TEST_CASE_METHOD(HubFixture, "a redirect must lead to a web address, and soon") {
  const auto [location, message] = GENERATE(table<std::string, std::string>(
      {{"/again", "more than 10 times"}, {"file:///dev/null", "not an HTTP"}, {"", "not an HTTP"}}));
  const HubReply redirect{.status = 302, .headers = {{"Location", location}}};
  hub.inject([=](const HubRequest&, HubReply& reply) { reply = redirect; });
  CHECK_THAT(failure<IoError>(), Contains(message));
}

TEST_CASE_METHOD(HubFixture, "no name leads out of the cache", "[HUB-4]") {
  SECTION("a shard") {
    const std::string shard = GENERATE("../../../../out.safetensors", "..", "pytorch_model.bin");
    hub.publish({{"config.json", "{}"},
                 {"model.safetensors.index.json", R"({"weight_map": {"a": ")" + shard + R"("}})"},
                 {shard, "x"}});
    CHECK_THAT(failure<InvalidData>(), Contains("a safetensors file in the same folder"));
  }
  SECTION("an ETag") {
    hub.inject([](const HubRequest&, HubReply& reply) { reply.headers["X-Linked-Etag"] = "../../../out"; });
    CHECK_THAT(failure<InvalidData>(), Contains("cannot name a file in the cache"));
  }
  SECTION("a commit") {
    hub.inject([](const HubRequest&, HubReply& reply) { reply.body = R"({"sha": "../../../out"})"; });
    CHECK_THAT(failure<InvalidData>(), Contains("the hash of a commit"));
  }
  SECTION("a revision") {
    const std::string revision = GENERATE("../../../out", "", "a//b", "a/");
    CHECK_THAT(failure<InvalidArgument>("acme/tiny@" + revision), Contains("after the @"));
  }
  for (const auto& entry : std::filesystem::directory_iterator{home.path()})
    CHECK(entry.path() == home / "hub");
}

TEST_CASE_METHOD(HubFixture, "a file that cannot fit is refused before it is requested") {
  hub.inject([](const HubRequest& request, HubReply& reply) {
    if (request.asks_about("model.safetensors")) reply.headers["X-Linked-Size"] = "9000000000000000000";
  });
  CHECK_THAT(failure<DiskFull>(),
             Contains("needs 9000000000000000000 more bytes") && Contains("HF_HUB_CACHE"));
  CHECK(downloads_of("model.safetensors").empty());
}

TEST_CASE_METHOD(HubFixture, "a disk that fills is named, and the download resumes later", "[.full-disk]") {
  const SmallDisk disk{home / "hub"};
  break_weights(1, [](HubReply& reply) { reply.hold_after = 500; });
  options.on_progress = [&](const train::DownloadProgress& progress) {
    if (progress.done != 500) return;
    disk.fill();
    hub.release();
  };
  CHECK_THAT(failure<DiskFull>(), Contains("the disk of " + (home / "hub").string() + " is too full"));
  options = {};
  disk.make_room();
  CHECK(holds(find(), files));
  CHECK_THAT(downloads_of("model.safetensors").back(), Contains("bytes="));
}

}  // namespace
}  // namespace troupe::testing
