#include "site.hpp"

#include <catch2/catch.hpp>

#include <csignal>

namespace troupe::cli {
namespace {

/// Prints the pids of its shell, of a child that ignores SIGTERM, and of an orphan in a session of its own.
const std::string stubborn_family = R"(
  trap 'echo 0; exit' TERM
  echo $$
  sh -c 'trap "" TERM; echo $$; exec sleep 600' &
  (setsid sh -c 'echo $$; exec sleep 600' &)
  wait)";

bool all_ended(const std::vector<int>& pids) { return std::ranges::all_of(pids, has_ended); }

TEST_CASE("submit passes on the job's words, output and failure") {
  Site site;
  site.start_head();
  const Ran good =
      site.troupe({"job", "submit", "--", "printf", "[%s]", "a b", "it's", "$HOME;", "", "--help"});
  CHECK(good.status == 0);
  CHECK(good.output == "[a b][it's][$HOME;][][--help]");

  const Ran bad = site.troupe({"job", "submit", "--", "sh", "-c", "printf 'oh \\377' >&2; exit 3"});
  CHECK(bad.status == 1);
  CHECK(bad.output == "oh \377");
  CHECK_THAT(bad.errors, Catch::Contains("FAILED") && Catch::Contains("status 3"));

  const Json jobs = site.json({"job", "list"});
  REQUIRE(jobs.size() == 2);
  CHECK(jobs[0]["status"] == "SUCCEEDED");
  CHECK(jobs[1]["driver_exit_code"] == 3);
  CHECK(site.troupe({"job", "delete", jobs[0]["submission_id"]}).status == 0);
  CHECK(site.troupe({"job", "logs", jobs[0]["submission_id"]}).status == 2);
  CHECK(site.json({"job", "list"}).size() == 1);
}

TEST_CASE("a working folder is uploaded once, and kept if the job writes to it") {
  Site site;
  site.start_head();
  const Path script =
      site.folder.write("work/run", "#!/bin/sh\necho $WORD $PWD; [ -z \"$1\" ] || echo result >$1\n");
  permissions(script, std::filesystem::perms::owner_all);
  Words submit{"job", "submit", "--working-dir", site.folder / "work", "--env", "WORD=a=${TROUPE_HOME}",
               "--",  "./run"};
  const auto folder_in = [](const Ran& ran) {
    const std::size_t start = ran.output.find(' ') + 1;
    return Path{ran.output.substr(start, ran.output.size() - start - 1)};
  };

  const Ran first = site.troupe(submit);
  CHECK_THAT(first.output, Catch::StartsWith("a=" + site.home().string() + " /"));
  CHECK_THAT(first.errors, Catch::Contains("Uploading"));
  CHECK_FALSE(exists(folder_in(first)));

  submit.emplace_back("out");
  const Ran second = site.troupe(submit);
  CHECK_THAT(second.errors, !Catch::Contains("Uploading") && Catch::Contains(folder_in(second).string()));
  CHECK(read_file(folder_in(second) / "out") == "result\n");
}

TEST_CASE("a job's program, library, folder and variables reach a worker on another node") {
  Site site;
  site.start_head();
  const Site far;
  far.join(site, {"--label", "place=far"});
  const Path work = site.folder.write("work/name.txt", "world").parent_path();
  for (const Path& file : {Path{JOB_PROGRAM}, Path{JOB_LIBRARY}}) copy_file(file, work / file.filename());

  const Ran ran =
      site.troupe({"job", "submit", "--working-dir", work, "--env", "MARK=!", "--", "./job_program"});
  CHECK(ran.output == "hello world! from node 2\n");
  CHECK(ran.status == 0);
}

TEST_CASE("no process outlives its job", "[JOB-1]") {
  Site site;
  site.start_head({"--stop-grace", "1"});

  SECTION("when it is stopped") {
    const std::string id = site.submit(stubborn_family);
    const std::vector<int> family = site.pids(id, 3);
    CHECK(site.troupe({"job", "delete", id}).status == 2);
    CHECK(site.troupe({"job", "stop", id}).status == 0);
    CHECK(all_ended(family));
    CHECK(site.job(id)["status"] == "STOPPED");
    CHECK_THAT(site.log(id), Catch::EndsWith("\n0\n"));
  }
  SECTION("when its command ends") {
    const std::string id = site.submit("setsid sleep 600 & echo $!");
    CHECK(site.finish(id)["status"] == "SUCCEEDED");
    CHECK(all_ended(site.pids(id, 1)));
  }
  SECTION("when its shepherd or its supervisor is killed") {
    for (const bool supervisor : {false, true}) {
      const std::string id = site.submit("echo $PPID; " + stubborn_family);
      const std::vector<int> family = site.pids(id, 4);
      const int above = family[0];
      const int shepherd =
          read_file("/proc/" + std::to_string(above) + "/comm") == "sh\n" ? parent_of(above) : above;
      kill(supervisor ? parent_of(shepherd) : shepherd, SIGKILL);
      CHECK(site.finish(id)["status"] == "FAILED");
      CHECK(eventually([&] { return all_ended(family); }));
    }
  }
  SECTION("when the head is stopped") {
    const std::string id = site.submit(stubborn_family);
    const std::vector<int> family = site.pids(id, 3);
    CHECK_THAT(site.troupe({"stop"}).errors, Catch::StartsWith("Stopped the head"));
    CHECK(all_ended(family));
    site.start_head();
    CHECK(site.job(id)["status"] == "STOPPED");
  }
}

TEST_CASE("a job waits for its resources, says why, and can be stopped meanwhile") {
  Site site;
  site.start_head();
  const std::string stopped = site.submit("echo ran", {"--resource", "licence=1"});
  const std::string patient = site.submit("echo ran", {"--resource", "licence=1"});
  CHECK(eventually([&] { return site.json({"status"})["pending"].size() == 2; }));
  CHECK_THAT(site.troupe({"status"}).output, Catch::Contains("licence"));
  CHECK(site.job(stopped)["status"] == "PENDING");
  CHECK_THAT(site.job(stopped)["message"], Catch::Contains("licence"));
  CHECK(site.http("GET /api/jobs/" + stopped + "/logs").body == R"({"logs":""})");

  CHECK(site.troupe({"job", "stop", stopped}).status == 0);
  site.join(site, {"--resource", "licence=1"});
  CHECK(site.finish(patient)["driver_node_id"] == "2");
  CHECK(site.log(patient) == "ran\n");
  CHECK(site.job(stopped)["status"] == "STOPPED");
  CHECK(site.log(stopped).empty());
}

TEST_CASE("a head whose daemon is killed starts again with its jobs, logs and nodes",
          "[JOB-1][JOB-2][JOB-3]") {
  Site site;
  const int head = site.start_head({"--stop-grace", "0"});
  site.join(site, {"--label", "place=far"});
  const std::string done = site.submit("echo before");
  CHECK(site.finish(done)["status"] == "SUCCEEDED");
  const std::string running = site.submit(stubborn_family, {"--label", "place=far"});
  const std::vector<int> family = site.pids(running, 3);
  const std::string printed = site.log(running);
  const std::string pending = site.submit("true", {"--cpus", "100"});

  kill(head, SIGKILL);
  REQUIRE(eventually([&] { return has_ended(head); }));
  site.start_head({}, site.port);

  CHECK(site.job(done)["status"] == "SUCCEEDED");
  CHECK(site.log(done) == "before\n");
  CHECK(site.job(running)["status"] == "FAILED");
  CHECK(site.job(running)["message"] == "The head died while this job was running.");
  CHECK(site.log(running) == printed);
  CHECK(site.job(pending)["status"] == "FAILED");
  CHECK(eventually([&] { return all_ended(family); }));
  CHECK(site.finish(site.submit("true", {"--label", "place=far"}))["status"] == "SUCCEEDED");
}

TEST_CASE("a job fails when its node dies", "[JOB-3]") {
  Site site;
  site.start_head();
  const int node = site.join(site, {"--label", "place=far"});
  const std::string id = site.submit("echo $$; exec sleep 600", {"--label", "place=far"});
  const std::vector<int> family = site.pids(id, 1);
  kill(node, SIGKILL);
  const Json job = site.finish(id);
  CHECK(job["status"] == "FAILED");
  CHECK_THAT(job["message"], Catch::Contains("node 2"));
  CHECK(eventually([&] { return all_ended(family); }));
}

TEST_CASE("a log past its limit keeps its end, and says so") {
  Site site;
  site.start_head({"--log-limit", "4K"});
  const std::string id = site.submit("seq 100000");
  CHECK(site.finish(id)["status"] == "SUCCEEDED");
  const std::string log = site.log(id);
  CHECK_THAT(log, Catch::StartsWith("[troupe: ") && Catch::EndsWith("\n99999\n100000\n"));
  CHECK(log.size() < 4200);
}

}  // namespace
}  // namespace troupe::cli
