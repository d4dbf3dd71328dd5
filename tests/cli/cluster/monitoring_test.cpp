// What an operator sees of a job that is in trouble, and can do about it.

#include "site.hpp"
#include "support/freeze.hpp"

#include <fmt/core.h>
#include <catch2/catch.hpp>

#include <csignal>

namespace troupe::cli {
namespace {

using Catch::Contains;

/// The job's id is the trouble's name.
void start_trouble(const Site& site, const std::string& trouble, const std::string& argument = "") {
  REQUIRE(
      site.troupe({"job", "submit", "--no-wait", "--id", trouble, "--", TROUBLE_PROGRAM, trouble, argument})
          .status == 0);
}

/// Waits until a listing has an item that satisfies the condition, and returns that.
Json await_item(const Site& site, const Words& command, const std::function<bool(const Json&)>& is_wanted) {
  Json items;
  const bool is_there =
      eventually([&] { return std::ranges::any_of(items = site.json(command), is_wanted); });
  INFO(items.dump(1));
  REQUIRE(is_there);
  return *std::ranges::find_if(items, is_wanted);
}

Json await_call(const Site& site, const std::string& name, const std::string& state) {
  return await_item(site, {"list", "tasks", "--name", name, "--state", state},
                    [](const Json&) { return true; });
}

Json await_actor(const Site& site, const std::string& name,
                 const std::function<bool(const Json&)>& is_ready) {
  return await_item(site, {"list", "actors", "--all", "--name", name}, is_ready);
}

TEST_CASE("a busy loop shows in top and in the actor's stack, and a restart ends it") {
  Site site;
  site.start_head();
  start_trouble(site, "busy-loop");
  const Json solver = await_actor(
      site, "solver", [](const Json& actor) { return actor["queued"] == 2 && actor["cpu_percent"] > 20; });
  CHECK(solver["job"] == "busy-loop");
  CHECK(solver["running"] == 1);
  CHECK(name_of_process(solver["pid"]) == "troupe-worker");
  CHECK(eventually([&] { return site.json({"top"})["workers"][0]["name"] == "solver"; }));
  CHECK_THAT(site.troupe({"top"}).output, Contains("actor Solver 'solver'") && Contains("Solver.solve"));
  for (int attempt = 0; attempt < 20; ++attempt) {  // Each finds the loop at another instruction.
    REQUIRE_THAT(site.troupe({"actor", "stack", solver["id"]}).output,
                 Contains("trouble::iterate_until_converged at trouble_program.cpp:") &&
                     Contains("trouble::Solver::solve"));
  }
  CHECK(await_call(site, "Solver.count", "queued")["waits_for"] == "its turn at actor 'solver'");
  for (const Json& call : site.json({"list", "tasks"})) CHECK(call["state"] == "running");

  testing::freeze(solver["pid"]);
  CHECK(await_call(site, "Solver.solve", "running")["pid"] == solver["pid"]);
  CHECK_THAT(site.troupe({"actor", "stack", "solver"}).output,
             Contains(", stopped") && Contains("iterate_until_converged"));

  for (const int restarts : {1, 2}) {  // The second is clean, and neither spends the actor's one restart.
    REQUIRE(site.troupe({"actor", "restart", "solver"}).status == 0);
    const Json again = site.json({"list", "actors", "--name", "solver"}).at(0);
    CHECK(again["restarts"] == restarts);
    CHECK(again["pid"] != solver["pid"]);
    CHECK_THAT(again["cause"], Catch::EndsWith(restarts == 1 ? "on request, by force" : "on request"));
  }
  CHECK_THAT(site.troupe({"actor", "logs", "solver"}).output,
             Contains(") counting\n") && Contains("by force"));
}

TEST_CASE("a deadlock shows in the list of calls and in the job's stacks") {
  Site site;
  site.start_head();
  start_trouble(site, "deadlock");
  const Json last =
      await_item(site, {"list", "tasks", "--job", "deadlock", "--state", "queued"},
                 [](const Json& call) { return call["waits_for"] == "its turn at actor 'left'"; });
  const Json middle = await_call(site, "Peer.ask_back", "waiting");
  CHECK(middle["waits_for"] == fmt::format("Peer.ping ({})", last["id"].get<std::string>()));
  CHECK_THAT(site.troupe({"list", "tasks"}).output,
             Contains("Peer.ask_back (" + middle["id"].get<std::string>()));
  CHECK(site.json({"list", "tasks", "--all", "--job", "another"}).empty());
  CHECK_THAT(site.troupe({"job", "stack", "deadlock"}).output,
             Contains("Peer.ask on actor 'left', waiting:") &&
                 Contains("trouble::Peer::ask_back at trouble_program.cpp:") &&
                 Contains("trouble::deadlock at"));

  CHECK_THAT(site.troupe({"actor", "restart", "left"}).errors, Contains("without `restarts`"));
  CHECK(site.troupe({"actor", "kill", "right"}).status == 0);
  CHECK(site.finish("deadlock")["status"] == "FAILED");
  CHECK(await_actor(site, "right", [](const Json& actor) { return actor["state"] == "dead"; })["cause"] ==
        "the actor Peer was killed");
  CHECK(site.json({"list", "actors", "--name", "right"}).empty());
  CHECK_THAT(site.troupe({"actor", "kill", "right"}).errors, Contains("has ended"));
}

TEST_CASE("a leak shows in an actor's memory, and in its history") {
  Site site;
  site.start_head();
  start_trouble(site, "leak");
  constexpr int leaked = 200 << 20;
  const Json cache =
      await_actor(site, "cache", [](const Json& actor) { return actor["rss_bytes"] > leaked; });
  for (const std::string& subject :
       {"process?id=" + cache["process"].get<std::string>(), {"job?id=leak"}, {"node?id=1"}}) {
    CHECK(eventually([&] {
      const Json samples = Json::parse(site.http("GET /api/usage/" + subject).body);
      return !samples.empty() && samples.back()["rss_bytes"] > leaked;
    }));
  }
}

TEST_CASE("a crash loop shows in the actor's restarts, its log and the failed calls") {
  Site site;
  site.start_head();
  start_trouble(site, "crash-loop");
  const Json parser = await_actor(site, "parser", [](const Json& actor) { return actor["restarts"] >= 2; });
  CHECK_THAT(parser["cause"], Contains("SIGABRT") && Contains("Parser::parse"));
  CHECK_THAT(await_call(site, "Parser.*", "failed")["failure"], Contains("SIGABRT"));
  CHECK(eventually([&] {
    return site.log("crash-loop").find("nobody read this failure: Parser.parse") != std::string::npos;
  }));
  CHECK_THAT(site.http("GET /api/cluster/nodes/1/log").body, Contains("while running Parser.parse"));
  site.troupe({"job", "stop", "crash-loop"});
  CHECK_THAT(site.troupe({"actor", "logs", parser["id"]}).output, Contains("crashed, and restarts"));
}

TEST_CASE("an impossible request leaves its cause in the history, with sizes for people") {
  Site site;
  site.start_head();
  start_trouble(site, "impossible");
  CHECK(site.finish("impossible")["status"] == "FAILED");
  const Json call = await_call(site, "work", "failed");
  CHECK(call["job"] == "impossible");
  CHECK_THAT(call["failure"], Contains("64 cpus, 23.5 GiB of memory, which no node has"));
}

TEST_CASE("a detached actor of a job that has ended can be read, restarted and killed") {
  Site site;
  site.start_head();
  const std::string name = "a b&c=<d>";
  start_trouble(site, "detach", name);
  REQUIRE(site.finish("detach")["status"] == "SUCCEEDED");
  CHECK(site.troupe({"actor", "restart", name}).status == 0);
  CHECK(site.json({"list", "actors", "--job", "detach"}).at(0)["name"] == name);
  CHECK(site.troupe({"actor", "kill", name}).status == 0);
  CHECK(eventually([&] { return site.troupe({"actor", "logs", name}).output.ends_with("was killed\n"); }));
  CHECK_THAT(site.troupe({"actor", "logs", name}).output,
             Contains("counting") && Contains("restarted on request"));
}

TEST_CASE("reading a stack cuts no sleep short") {
  Site site;
  site.start_head();
  start_trouble(site, "nap", site.folder / "go");
  await_call(site, "sleep_until_made", "running");
  for (int attempt = 0; attempt < 3; ++attempt)
    CHECK_THAT(site.troupe({"job", "stack", "nap"}).output, Contains("trouble::sleep_until_made"));
  site.folder.write("go", "");
  std::ignore = site.finish("nap");
  CHECK(site.log("nap") == "slept well\n");
}

TEST_CASE("wrong filters, actors and processes are refused by name") {
  Site site;
  site.start_head();
  const std::string job = site.submit("echo $$; exec sleep 600");
  std::ignore = site.pids(job, 1);
  for (const auto& [command, cause] : std::map<Words, std::string>{
           {{"list", "tasks", "--state", "asleep"}, "queued, waiting"},
           {{"list", "nodes", "--job", "a"}, "no filter `job`"},
           {{"list", "tasks", "--node", "x"}, "node"},
           {{"list", "tasks", "--actor", "solver"}, "not an actor's id"},
           {{"actor", "logs", job}, "One in the namespace 'troupe.jobs' has"},
           {{"job", "submit", "--no-wait", "--env", "A=${B}", "--env", "B=${A}", "--", "true"},
            "depends on itself"},
           {{"actor", "stack", "nobody"}, "'nobody'"},
           {{"actor", "logs", "9.9.9"}, "9.9.9"},
           {{"actor", "kill", job, "--namespace", "troupe.jobs"}, "troupe job stop"}}) {
    const Ran ran = site.troupe(command);
    CHECK(ran.status != 0);
    CHECK_THAT(ran.errors, Contains(cause));
  }
  CHECK(site.http(fmt::format("GET /api/cluster/nodes/1/stacks?pid={}", getpid())).status == 404);
}

TEST_CASE("/metrics has the counts of calls and a program's own metrics, also after it has ended") {
  Site site;
  site.start_head();
  start_trouble(site, "measure", "a\"b\\\n");
  REQUIRE(site.finish("measure")["status"] == "SUCCEEDED");
  site.kill_head_process();
  std::ignore = site.json({"job", "list"});
  const std::string metrics = site.http("GET /metrics").body;
  for (const char* line :
       {"# HELP orders_total Orders\\nplaced.\n# TYPE orders_total counter",
        R"(orders_total{program="measure",shop="a\"b\\\n"} 3)",
        R"(order_items_bucket{le="10",program="measure"} 2)", R"(order_items_sum{program="measure"} 56)",
        R"(troupe_calls_total{function="sleep_until_made",outcome="succeeded",program="measure"} 3)",
        R"(troupe_call_latency_seconds_count{function="sleep_until_made",program="measure"} 3)",
        R"(troupe_call_run_seconds_count{function="sleep_until_made",program="measure"} 3)",
        R"(troupe_node_spilled_bytes{node="1"} 0)"})
    CHECK_THAT(metrics, Contains(std::string{line} + "\n"));
  CHECK_THAT(metrics, !Contains("job.watch"));
}

TEST_CASE("a GPU's load and memory show beside who holds it") {
  Site site;
  const Path user = site.folder / "gpu-user";
  site.start_head(
      {}, "0", {{"LD_LIBRARY_PATH", STAND_IN_FOLDER}, {"STAND_IN_GPUS", "b"}, {"STAND_IN_GPU_USER", user}});
  site.submit("echo $$ >" + user.string() + "; exec sleep 600", {"--id", "trainer", "--gpus", "1"});
  const Json worker = await_item(site, {"list", "workers"},
                                 [](const Json& each) { return each["gpu_memory_bytes"] == 512 << 20; });
  CHECK(worker["job"] == "trainer");
  CHECK(worker["gpu_percent"] == 97);
  CHECK(worker["held"]["gpus"] == 1);
  CHECK_THAT(site.troupe({"top"}).output, Contains("97%   79 GiB/80 GiB  job trainer"));
  CHECK_THAT(site.http("GET /metrics").body, Contains("troupe_gpu_load_percent{gpu=\"GPU-00"));
}

}  // namespace
}  // namespace troupe::cli
