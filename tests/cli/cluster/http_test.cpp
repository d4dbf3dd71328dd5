#include "site.hpp"

#include <fmt/core.h>
#include <catch2/catch.hpp>

namespace troupe::cli {
namespace {

TEST_CASE("only the dashboard's fixed files are served without the token", "[HTTP-1]") {
  Site site;
  site.start_head();
  for (const char* header : {"", "Authorization: Bearer wrong\r\n", "Authorization: Bearer \r\n"}) {
    for (const char* line :
         {"GET /api/version", "GET /api/jobs/", "POST /api/jobs/", "PUT /api/packages/gcs/a.zip",
          "GET /api/jobs/a/logs/tail", "GET /api/cluster", "GET /metrics", "GET /../token"}) {
      CAPTURE(header, line);
      CHECK(answer_on(site.send(fmt::format("{} HTTP/1.1\r\n{}Content-Length: 0\r\n\r\n", line, header)))
                .status == 401);
    }
  }
  const std::string behind_proxy = "GET /api/version HTTP/1.1\r\nAuthorization: Basic other\r\nX-Ray-";
  CHECK(answer_on(site.send(behind_proxy + site.authorization() + "\r\n")).status == 200);
  CHECK(answer_on(site.send(behind_proxy + "Authorization: Bearer wrong\r\n\r\n")).status == 401);
  CHECK_THAT(answer_on(site.send("GET / HTTP/1.1\r\n\r\n")).body, Catch::Contains("<title>Troupe</title>"));
  CHECK_THAT(site.http("GET /metrics").body, Catch::Contains("troupe_node_cpus{node=\"1\"} 2\n"));
}

TEST_CASE("connections that send no whole request hold nothing up", "[HTTP-2]") {
  Site site;
  site.start_head();
  std::vector<Descriptor> idle;
  idle.reserve(600);
  for (int i = 0; i < 600; ++i)
    idle.push_back(site.send(i % 2 == 0 ? "" : "GET /api/version HTTP/1.1\r\nHost: he"));
  CHECK(answer_on(site.send("GET /healthz HTTP/1.1\r\n\r\n")).body == "ok\n");
  // The answer did not wait for them to time out: the newest are still open, and can still be served.
  CHECK(idle.front().read().empty());
  idle.back().write("ad\r\n" + site.authorization() + "\r\n", "the rest of a request");
  CHECK(answer_on(idle.back()).status == 200);
}

TEST_CASE("replies have the shapes that Ray's client takes") {
  Site site;
  site.start_head();
  const std::string request =
      R"({"entrypoint": "printf 'a\\377'", "submission_id": "<b> é", "metadata": {"k": "v"},
                                  "runtime_env": {"excludes": ["x"], "pip": []}, "entrypoint_num_cpus": 0.5})";
  const std::string route = " /api/jobs/%3Cb%3E%20%C3%A9";
  CHECK(site.http("POST /api/jobs/", request).body == R"({"job_id":"<b> é","submission_id":"<b> é"})");
  CHECK(site.http("POST /api/jobs/", request).status == 409);
  CHECK(site.finish("<b> é")["metadata"]["k"] == "v");
  CHECK(site.http("GET" + route + "/logs").body == "{\"logs\":\"a\uFFFD\"}");
  CHECK(site.http("POST" + route + "/stop").body == R"({"stopped":false})");
  CHECK(site.http("PUT" + route).status == 405);
  CHECK(site.http("DELETE" + route).body == R"({"deleted":true})");
  CHECK(site.http("GET" + route).status == 404);
  CHECK(site.http("GET /api/packages/gcs/_ray_pkg_0.zip").status == 404);
}

TEST_CASE("a request that cannot be honoured is refused with its cause, and leaves no job") {
  Site site;
  site.start_head();
  const auto with_field = [](const std::string& field) { return R"({"entrypoint": "true", )" + field + "}"; };
  for (const auto& [request, cause] : std::map<std::string, std::string>{
           {with_field(R"("runtime_env": {"pip": ["torch"], "conda": "x"})"),
            "`runtime_env.conda`, `runtime_env.pip`"},
           {with_field(R"("runtime_env": {"working_dir": "s3://bucket/a.zip"})"), "working_dir"},
           {with_field(R"("runtime_env": {"working_dir": "gcs://absent.zip"})"), "absent.zip"},
           {with_field(R"("runtime_env": {"env_vars": {"A": 1}})"), "env_vars.A"},
           {with_field(R"("runtime_env": {"env_vars": {"TROUPE_ADDRESS": "x"}})"), "TROUPE_ADDRESS"},
           {with_field(R"("entrypoint_num_cpus": -1)"), "entrypoint_num_cpus"},
           {with_field(R"("entrypoint_num_gpus": 1.5)"), "gpus"},
           {with_field(R"("submission_id": "a/b")"), "submission_id"},
           {with_field(R"("colour": "red")"), "colour"},
           {"{}", "entrypoint"},
           {"{", "JSON"},
           {std::string(100'000, '['), "nested"}}) {
    const Answer answer = site.http("POST /api/jobs/", request);
    CHECK(answer.status == 400);
    CHECK_THAT(answer.body, Catch::Contains(cause));
  }
  CHECK(site.http("PUT /api/packages/gcs/a.zip", "not a zip").status == 400);
  CHECK(site.http("GET /api/packages/gcs/..%2Fa.zip").status == 400);
  for (const char* line : {"POST /api/jobs/", "PUT /api/packages/gcs/a.zip"}) {
    const std::string no_body_yet =
        fmt::format("{} HTTP/1.1\r\n{}Content-Length: 999999999\r\n\r\n", line, site.authorization());
    CHECK(answer_on(site.send(no_body_yet)).status == 413);
  }
  CHECK(site.json({"job", "list"}).empty());
}

TEST_CASE("the WebSocket sends whole characters, and closes cleanly after the final status") {
  Site site;
  site.start_head();
  const Path go = site.folder / "go";
  const std::string id = site.submit(
      fmt::format(R"(printf 'a\303'; until [ -e '{}' ]; do sleep 0.05; done; printf '\251')", go.string()));
  const Descriptor socket = site.send(fmt::format(
      "GET /api/jobs/{}/logs/tail HTTP/1.1\r\nHost: head\r\n{}Connection: Upgrade\r\nUpgrade: websocket\r\n"
      "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
      id, site.authorization()));
  REQUIRE(answer_on(socket).status == 101);
  const auto next_frame = [&] {
    const std::string pong{"\x8A\0", 2};
    std::string frame = pong;
    while (frame == pong) frame = socket.read(2);
    return frame + socket.read(frame.at(1));
  };
  CHECK(next_frame() == "\x81\001a");
  site.folder.write("go", "");
  CHECK(next_frame() == "\x81\002é");
  CHECK(next_frame() == "\x88\002\x03\xE8");
  CHECK(site.job(id)["status"] == "SUCCEEDED");
}

TEST_CASE("a job's metrics are thinned for plotting, and keep their last line") {
  Site site;
  site.start_head();
  const std::string id =
      site.submit(R"((echo junk; seq 2000 | sed 's/.*/{"step": &, "loss": 2.5}/') >>$TROUPE_JOB_METRICS)");
  CHECK(site.finish(id)["status"] == "SUCCEEDED");
  const Json points = Json::parse(site.http("GET /api/jobs/" + id + "/metrics").body);
  CHECK(points.size() == 400);
  CHECK(points.back().dump() == R"({"loss":2.5,"step":2000})");
}

TEST_CASE("a head that is stopping refuses a job, and does not ask the client to try again") {
  Site site;
  site.start_head({"--stop-grace", "60"});
  const Path asked = site.folder / "asked";
  const std::string id =
      site.submit("trap 'touch " + asked.string() + "' TERM; echo $$;" + await_file(site.folder / "go"));
  std::ignore = site.pids(id, 1);
  const Background stop{site, {"stop"}};
  CHECK(eventually([&] { return exists(asked); }));
  const Answer answer = site.http("POST /api/jobs/", R"({"entrypoint": "true"})");
  site.folder.write("go", "");
  CHECK(answer.status == 503);
  CHECK(answer.body == "the head is stopping");
  CHECK_THAT(answer.head, !Catch::Contains("Retry-After"));
  CHECK(stop.finish().status == 0);
}

}  // namespace
}  // namespace troupe::cli
