// Jobs while the head's process is killed or frozen.

#include "cluster/job_log.hpp"
#include "cluster/job_table.hpp"
#include "site.hpp"
#include "support/freeze.hpp"

#include <fmt/core.h>
#include <catch2/catch.hpp>

#include <csignal>
#include <random>
#include <thread>

namespace troupe::cli {
namespace {

std::string lines_up_to(int last) {
  std::string lines;
  for (int number = 1; number <= last; ++number) lines += std::to_string(number) + "\n";
  return lines;
}

bool has_no_actors(const Site& site) {
  return eventually([&] { return site.json({"list", "actors"}).empty(); });
}

/// Kills the head's process, and keeps the next ones from serving for as long as the result lives.
Descriptor take_http_port(const Site& site) {
  const int node = site.json({"list", "nodes"}).at(0).at("pid");
  const int head = site.head_process();
  testing::freeze(node);
  kill(head, SIGKILL);
  Descriptor taken = listen_on_loopback(site.http_port);
  kill(node, SIGCONT);
  return taken;
}

TEST_CASE("the head's process alone listens, on the same ports after each restart") {
  Site site;
  const int daemon = site.start_head();
  const Words print_names{"job", "submit", "--", "sh", "-c", "env | cut -d= -f1 | sort"};
  const std::string names = site.troupe(print_names).output;
  CHECK_THAT(names,
             Catch::Contains("TROUPE_JOB_ID") && !Catch::Contains("CHANNEL") && !Catch::Contains("ROLE"));

  for (int restart = 0; restart < 2; ++restart) {
    site.kill_head_process();
    const int head = site.json({"status"})["head"]["pid"];
    CHECK(head != daemon);
    CHECK(listeners_on(site.http_port) == std::vector{head});
    CHECK(listeners_on(site.port) == std::vector{head});
    CHECK_THAT(site.troupe({"status"}).output, Catch::Contains(fmt::format("pid {}\n", head)));
  }
  CHECK(site.troupe(print_names).output == names);
  CHECK_THAT(read_file(site.home() / "head/log"), Catch::Contains("the head is back"));
  CHECK_THAT(site.troupe({"stop"}).errors, Catch::Contains(fmt::format("Stopped the head (pid {})", daemon)));
  CHECK(listeners_on(site.http_port).empty());
}

TEST_CASE("jobs on every node write on and end while the head is away", "[JOB-5][JOB-6][JOB-7]") {
  Site site;
  site.start_head();
  site.join(site, {"--label", "place=far"});
  std::map<std::string, std::string> ids;
  for (const std::string place : {"near", "far"}) {
    const std::string script =
        fmt::format("echo $$; {} seq 500000; seq 30000 >>$TROUPE_JOB_METRICS; echo >>{}; exit {}",
                    await_file(site.folder / "go"), (site.folder / place).string(), place == "far" ? 3 : 0);
    ids[place] = site.submit(script, place == "far" ? Words{"--label", "place=far"} : Words{});
    std::ignore = site.pids(ids[place], 1);
  }
  const std::vector<int> shells{site.pids(ids["near"], 1).at(0), site.pids(ids["far"], 1).at(0)};

  const int head = site.head_process();
  testing::freeze(head);
  site.folder.write("go", "");
  CHECK(eventually([&] { return std::ranges::all_of(shells, has_ended); }));
  kill(head, GENERATE(SIGCONT, SIGKILL));

  CHECK(site.finish(ids["near"])["status"] == "SUCCEEDED");
  CHECK(site.finish(ids["far"])["driver_exit_code"] == 3);
  for (const auto& [place, id] : ids) {
    const std::size_t index = place == "far" ? 1 : 0;
    const Path metrics = site.home() / "head/jobs" / std::to_string(index + 1) / "metrics";
    CHECK((site.log(id) == fmt::format("{}\n{}", shells[index], lines_up_to(500'000))));
    CHECK((read_log(metrics, 0, SIZE_MAX).bytes == lines_up_to(30'000)));
    CHECK(read_file(site.folder / place) == "\n");
  }
  CHECK(site.json({"list", "actors"}).empty());
}

TEST_CASE("past the bound of its spool a job loses its oldest output, and is not held up", "[JOB-5]") {
  Site site;
  site.start_head({"--log-limit", "200M"});
  const std::string id =
      site.submit("echo $$;" + await_file(site.folder / "go") + "head -c 70M /dev/zero; echo last");
  const int shell = site.pids(id, 1).at(0);
  const int head = site.head_process();
  testing::freeze(head);
  site.folder.write("go", "");
  CHECK(eventually([&] { return has_ended(shell); }));
  kill(head, SIGKILL);

  const Json job = site.finish(id);
  CHECK(job["status"] == "SUCCEEDED");
  const std::size_t lost = (6U << 20U) + 5;
  CHECK_THAT(job["message"], Catch::Contains(fmt::format("{} bytes of its log could not be written", lost)));
  const std::string log = site.log(id);
  CHECK_THAT(log.substr(0, 200), Catch::StartsWith(fmt::format("{}\n\n[troupe: {} bytes", shell, lost)));
  CHECK(log.ends_with("last\n"));
  CHECK(log.size() - (log.find("]\n") + 2) == 64U << 20U);
}

TEST_CASE("wherever kills fall, each job runs once and keeps each byte", "[JOB-6][JOB-7]") {
  Site site;
  site.start_head();
  site.join(site, {"--label", "place=far"});
  const Path enough = site.folder / "enough";
  const Background counter{
      site,
      {"job", "submit", "--label", "place=far", "--", "sh", "-c",
       fmt::format("n=0; until [ -e {} ]; do seq $((n + 1)) $((n += 300)); sleep 0.01; done",
                   enough.string())}};
  REQUIRE(eventually([&] { return !counter.output().empty(); }));

  std::mt19937 random{Catch::rngSeed()};
  std::vector<std::string> ids;
  for (int round = 0; round < 12; ++round) {
    const std::string& id = ids.emplace_back("short-" + std::to_string(round));
    const Background submit{site,
                            {"job", "submit", "--id", id, "--", "sh", "-c",
                             fmt::format("echo >>{}; seq 20000; exit 7", (site.folder / id).string())}};
    const int head = site.head_process();
    std::this_thread::sleep_for(std::chrono::milliseconds{random() % 150});  // Picks where the kill falls.
    kill(head, SIGKILL);
    const Ran ran = submit.finish();
    CHECK_THAT(ran.errors, Catch::Contains("FAILED. Its command exited with status 7."));
    CHECK((ran.output == lines_up_to(20'000)));
    REQUIRE(eventually([&] { return has_ended(head); }));
    std::ignore = site.json({"job", "list"});
  }

  site.folder.write("enough", "");
  const Ran counted = counter.finish();
  CHECK(counted.status == 0);
  CHECK((counted.output == lines_up_to(static_cast<int>(std::ranges::count(counted.output, '\n')))));
  for (const std::string& id : ids) CHECK(read_file(site.folder / id) == "\n");
  CHECK(site.json({"job", "list"}).size() == ids.size() + 1);
  CHECK(has_no_actors(site));
}

TEST_CASE("a head finishes each step that the last one was killed in", "[JOB-6][JOB-7]") {
  Site site;
  site.start_head();
  const std::string script = fmt::format("echo >>{}; echo ran", (site.folder / "runs").string());
  const std::string id = site.submit(script, {"--resource", "licence=1"});
  REQUIRE(eventually([&] { return site.json({"status"})["pending"].size() == 1; }));
  const int head = site.head_process();
  testing::freeze(head);
  // Each section leaves on disk what a kill at that point does.
  const auto restart_after = [&](const std::function<void(JobTable&)>& change) {
    {
      JobTable table{site.home() / "head/jobs.db"};
      change(table);
    }
    kill(head, SIGKILL);
    REQUIRE(eventually([&] { return has_ended(head); }));
    std::ignore = site.json({"job", "list"});
  };

  SECTION("a job is on disk, and has no supervisor") {
    restart_after([&](JobTable& table) { table.insert({.request = {.id = "late", .command = script}}); });
    CHECK(site.finish("late")["status"] == "SUCCEEDED");
    CHECK(read_file(site.folder / "runs") == "\n");
    site.troupe({"job", "stop", id});
  }
  SECTION("a job is marked as running, and its command has not started") {
    restart_after([](JobTable& table) { table.update(1, {.status = JobStatus::Running, .node = 2}); });
    site.join(site, {"--resource", "licence=1"});
    CHECK(site.finish(id)["status"] == "SUCCEEDED");
    CHECK(read_file(site.folder / "runs") == "\n");
  }
  SECTION("a job's last status is on disk, and its supervisor lives") {
    restart_after([](JobTable& table) { table.update(1, {.status = JobStatus::Stopped, .ended_ms = 1}); });
    CHECK(site.job(id)["status"] == "STOPPED");
  }
  SECTION("a job is deleted, and its supervisor lives") {
    restart_after([](JobTable& table) { table.erase(1); });
  }
  CHECK(site.json({"list", "actors"}).empty());
}

TEST_CASE("pending jobs keep their order and their uploads across a restart") {
  Site site;
  site.start_head({"--resource", "licence=1", "--upload-limit", "1"});
  const Words licence{"--resource", "licence=1"};
  const std::string holder = site.submit("echo $$;" + await_file(site.folder / "go"), licence);
  std::ignore = site.pids(holder, 1);
  std::vector<std::string> ids;
  const auto submit = [&](const std::string& name) {
    const Path work = site.folder.write(name + "/name", name).parent_path();
    ids.push_back(site.submit("cat name >>" + (site.folder / "order").string(),
                              {"--resource", "licence=1", "--working-dir", work}));
    const Path held = site.home() / "head/jobs" / std::to_string(ids.size() + 1) / "package.zip";
    REQUIRE(eventually([&] { return exists(held); }));
  };
  for (const char* name : {"a", "b", "c"}) submit(name);
  site.kill_head_process();
  submit("d");
  site.kill_head_process();
  submit("e");
  for (const std::string& id : ids) CHECK(site.job(id)["status"] == "PENDING");
  CHECK_THAT(site.job(ids[0])["message"], Catch::Contains("licence"));

  site.folder.write("go", "");
  for (const std::string& id : ids) CHECK(site.finish(id)["status"] == "SUCCEEDED");
  CHECK(read_file(site.folder / "order") == "abcde");
}

TEST_CASE("what happens to a supervisor while the head is away decides its job", "[JOB-2][JOB-3][JOB-6]") {
  Site site;
  site.start_head();
  const std::string id = site.submit("echo $$; exec sleep 600");
  const int command = site.pids(id, 1).at(0);
  const int supervisor = supervisor_above(command);

  SECTION("a stop that had not reached it still happens") {
    testing::freeze(supervisor);
    CHECK(site.http("POST /api/jobs/" + id + "/stop").body == R"({"stopped":true})");
    site.kill_head_process();
    CHECK(site.job(id)["status"] == "RUNNING");
    kill(supervisor, SIGCONT);
    CHECK(site.finish(id)["status"] == "STOPPED");
  }
  SECTION("if it dies, the job fails and is not run again") {
    const int head = site.head_process();
    testing::freeze(head);
    kill(supervisor, SIGKILL);
    CHECK(eventually([&] { return has_ended(supervisor); }));
    kill(head, SIGKILL);
    CHECK_THAT(site.finish(id)["message"], Catch::StartsWith("It could not run to its end"));
  }
  CHECK(eventually([&] { return has_ended(command); }));
  CHECK(site.log(id) == fmt::format("{}\n", command));
  CHECK(has_no_actors(site));
}

TEST_CASE("stop ends and records the jobs whatever state the head's process is in", "[JOB-1]") {
  Site site;
  const int daemon = site.start_head();
  const Path saved = site.folder / "saved";
  const std::string running = site.submit(
      fmt::format("trap 'sleep 0.3; touch {}; exit' TERM; echo $$; sleep 600 & wait", saved.string()));
  const std::string pending = site.submit("true", {"--cpus", "100"});
  const int shell = site.pids(running, 1).at(0);
  const int head = site.head_process();
  Ran stopped;

  SECTION("frozen") {
    testing::freeze(head);
    stopped = site.troupe({"stop"});
  }
  SECTION("killed again and again") {
    kill(head, SIGKILL);
    const Background stop{site, {"stop"}};
    CHECK(eventually([&] {
      for (const int pid : listeners_on(site.port)) {
        if (name_of_process(pid) == "troupe-head") kill(pid, SIGKILL);
      }
      return has_ended(daemon);
    }));
    stopped = stop.finish();
  }
  SECTION("unable to serve") {
    const Descriptor taken = take_http_port(site);
    stopped = site.troupe({"stop"});
  }
  CHECK_THAT(stopped.errors, Catch::StartsWith("Stopped the head"));
  CHECK(has_ended(head));
  CHECK(has_ended(shell));
  CHECK(exists(saved));
  site.start_head();
  CHECK(site.job(running)["status"] == "STOPPED");
  CHECK(site.job(pending)["status"] == "STOPPED");
  CHECK(site.job(pending)["message"] == "The head was stopped. It was stopped before it started.");
}

TEST_CASE("a job that ends while the HTTP port is taken keeps its status", "[JOB-7]") {
  Site site;
  site.start_head();
  const std::string id = site.submit("echo $$;" + await_file(site.folder / "go"));
  const int supervisor = supervisor_above(site.pids(id, 1).at(0));
  const Descriptor taken = take_http_port(site);
  site.folder.write("go", "");
  CHECK(eventually([&] { return has_ended(supervisor); }));
  site.troupe({"stop"});
  site.start_head();
  CHECK(site.job(id)["status"] == "SUCCEEDED");
}

TEST_CASE("a head that finds its HTTP port taken says so, and serves once it is free") {
  Site site;
  site.start_head();
  const std::string id = site.submit("echo $$;" + await_file(site.folder / "go"));
  std::ignore = site.pids(id, 1);
  {
    const Descriptor taken = take_http_port(site);
    CHECK(
        eventually([&] { return read_file(site.home() / "head/log").find("in use") != std::string::npos; }));
  }
  site.folder.write("go", "");
  CHECK(site.finish(id)["status"] == "SUCCEEDED");
}

TEST_CASE("with a grace of 0, a killed head ends its cluster and its jobs", "[JOB-1]") {
  Site site;
  const int daemon = site.start_head({"--head-grace", "0"});
  const std::string id = site.submit("echo $$; exec sleep 600");
  const int command = site.pids(id, 1).at(0);
  site.kill_head_process();
  CHECK(eventually([&] { return has_ended(daemon) && has_ended(command); }));
  site.start_head();
  CHECK(site.job(id)["message"] == "The head died while this job was running.");
}

}  // namespace
}  // namespace troupe::cli
