// Commands whose head is away, or whose answer is lost.

#include "site.hpp"
#include "support/freeze.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <catch2/catch.hpp>

#include <csignal>

namespace troupe::cli {
namespace {

bool says(const Background& command, const std::string& words) {
  return eventually([&] { return command.errors().find(words) != std::string::npos; });
}

/// Runs a command through a relay, which kills the head in place of passing on the first answer to `method`.
Ran with_lost_answer(const Site& site, Words arguments, const std::string& method) {
  const Descriptor relay = listen_on_loopback("0");
  arguments.insert(arguments.begin() + 2, {"--address", "http://127.0.0.1:" + port_of(relay)});
  const Background command{site, arguments};
  int requests = 0;
  REQUIRE(eventually([&] {
    if (!relay.ready_within(0)) return command.has_ended();
    const Descriptor client{accept4(relay.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    const Answer request = message_on(client);
    const Answer answer = answer_on(site.send(request.head + request.body));
    if (request.head.starts_with(method) && ++requests == 1) {
      site.kill_head_process();
      std::ignore = site.json({"job", "list"});
    } else {
      client.write(answer.head + answer.body, "an answer");
    }
    return false;
  }));
  CHECK(requests == 2);
  return command.finish();
}

TEST_CASE("a submit or a delete whose answer is lost takes effect once", "[JOB-6]") {
  Site site;
  site.start_head();
  Words submit{"job", "submit", "--", "sh", "-c", "echo >>" + (site.folder / "runs").string()};
  if (GENERATE(false, true)) submit.insert(submit.begin() + 2, {"--id", "chosen"});
  CHECK(with_lost_answer(site, submit, "POST").status == 0);
  CHECK(read_file(site.folder / "runs") == "\n");
  const Json jobs = site.json({"job", "list"});
  REQUIRE(jobs.size() == 1);

  const std::string id = jobs[0]["submission_id"];
  CHECK_THAT(site.troupe({"job", "submit", "--id", id, "--", "true"}).errors,
             Catch::Contains("already exists"));
  CHECK(site.http("POST /api/jobs/?key=a%20b", R"({"entrypoint": "true"})").status == 400);
  CHECK(with_lost_answer(site, {"job", "delete", id}, "DELETE").status == 0);
  CHECK(site.json({"job", "list"}).empty());
  CHECK(site.troupe({"job", "delete", id}).status == 2);
}

TEST_CASE("job commands wait out a head that is frozen for 20 s, and say why") {
  Site site;
  site.start_head();
  site.join(site, {"--label", "place=far"});
  const Path counted = site.folder / "counted";
  const std::string script = fmt::format("echo 0; {} for n in $(seq 20); do sleep 1; echo $n; done; touch {}",
                                         await_file(site.folder / "go"), counted.string());
  const Site elsewhere;
  const Background follower{elsewhere,
                            {"job", "submit", "--address", site.address, "--token-file",
                             site.home() / "token", "--label", "place=far", "--", "sh", "-c", script}};
  REQUIRE(eventually([&] { return follower.output() == "0\n"; }));

  const int head = site.head_process();
  testing::freeze(head);
  site.folder.write("go", "");
  const Background by_home{site, {"job", "submit", "--", "echo", "one"}};
  const Background by_address{site, {"job", "submit", "--address", site.address, "--", "echo", "two"}};
  for (const Background* command : {&follower, &by_home, &by_address})
    CHECK(says(*command, "The head does not answer"));
  CHECK(eventually([&] { return exists(counted); }));
  kill(head, SIGCONT);

  const Ran followed = follower.finish();
  CHECK(followed.status == 0);
  CHECK(followed.output == "0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n13\n14\n15\n16\n17\n18\n19\n20\n");
  CHECK_THAT(followed.errors, Catch::Contains("The head is back"));
  CHECK(by_home.finish().output == "one\n");
  CHECK(by_address.finish().output == "two\n");
  CHECK(site.json({"job", "list"}).size() == 3);
}

TEST_CASE("a follower waits for a head that restarts, and not for one whose daemon has gone") {
  Site site;
  const int daemon = site.start_head();
  const std::string id = site.submit("echo 1;" + await_file(site.folder / "go") + "echo 2; exec sleep 600");
  const Background follower{site, {"job", "logs", id, "--follow"}};
  REQUIRE(eventually([&] { return follower.output() == "1\n"; }));
  const int node = site.json({"list", "nodes"}).at(0).at("pid");
  testing::freeze(node);  // It starts the next head.
  site.kill_head_process();
  CHECK(says(follower, "may be restarting"));
  kill(node, SIGCONT);
  site.folder.write("go", "");
  CHECK(eventually([&] { return follower.output() == "1\n2\n"; }));

  kill(daemon, SIGKILL);
  const Ran ended = follower.finish();
  CHECK(ended.status == 1);
  CHECK_THAT(ended.errors, Catch::Contains("daemon has ended"));
}

TEST_CASE("a command on a joined node waits for a head that restarts") {
  Site site;
  site.start_head();
  const Site far;
  far.join(site);
  const int node = site.json({"list", "nodes"}).at(0).at("pid");
  testing::freeze(node);  // It starts the next head.
  site.kill_head_process();
  const Background submit{far, {"job", "submit", "--", "echo", "ran"}};
  CHECK(says(submit, "Waiting for it"));
  kill(node, SIGCONT);
  CHECK(submit.finish().output == "ran\n");
}

TEST_CASE("a command does not wait for an address where no head is known to be") {
  Site site;
  site.start_head();
  const std::string closed = "127.0.0.1:" + port_of(listen_on_loopback("0"));
  for (const std::string& address : {closed, "http://" + closed, "127.0.0.1:" + site.http_port}) {
    const Ran ran = Background{site, {"job", "submit", "--address", address, "--", "true"}}.finish();
    CHECK(ran.status == 1);
    CHECK_THAT(ran.errors, Catch::Contains(address) && !Catch::Contains("Waiting"));
  }
  const Words wrong_token{"job",        "list",         "--address",
                          site.address, "--token-file", site.folder.write("token", "x")};
  CHECK_THAT((Background{site, wrong_token}.finish().errors),
             Catch::Contains("token is wrong") && !Catch::Contains("Waiting"));
}

}  // namespace
}  // namespace troupe::cli
