// Jobs on a head whose temporary folder is cleaned, or whose disk is full.

#include "cluster/job_log.hpp"
#include "site.hpp"
#include "support/freeze.hpp"
#include "support/remove_busy.hpp"
#include "support/small_disk.hpp"

#include <fmt/core.h>
#include <catch2/catch.hpp>

#include <csignal>

namespace troupe::cli {
namespace {

using testing::SmallDisk;

/// A head with its home on a disk that can be filled.
struct SiteOnSmallDisk : Site {
  SiteOnSmallDisk() = default;
  SiteOnSmallDisk(const SiteOnSmallDisk&) = delete;
  SiteOnSmallDisk& operator=(const SiteOnSmallDisk&) = delete;
  ~SiteOnSmallDisk() { troupe({"stop"}); }

  void kill_head() const {
    const int node = json({"list", "nodes"}).at(0).at("pid");
    kill(head, SIGKILL);
    REQUIRE(eventually([&] { return has_ended(head) && has_ended(node); }));
  }

  SmallDisk disk{home()};
  int head = start_head();
};

TEST_CASE("jobs and their programs run on every node after the temporary folders are cleaned") {
  Site site;
  site.start_head();
  const Site far;
  far.join(site, {"--label", "place=far"});
  const std::string running = site.submit("echo $$;" + await_file(site.folder / "go") + "echo done");
  std::ignore = site.pids(running, 1);
  const Path work = site.folder.write("work/name.txt", "world").parent_path();
  for (const Path file : {JOB_PROGRAM, JOB_LIBRARY}) copy_file(file, work / file.filename());

  const auto clean = [&] {
    for (const Path& temporary : {site.folder / "tmp", far.folder / "tmp"})
      testing::remove_busy_folder(temporary);
  };
  clean();
  CHECK(site.troupe({"job", "submit", "--working-dir", work, "--", "./job_program"}).output ==
        "hello world from node 2\n");
  clean();
  CHECK(site.troupe({"job", "submit", "--label", "place=far", "--", "true"}).status == 0);
  CHECK(site.json({"list", "nodes"}).size() == 2);
  site.folder.write("go", "");
  CHECK(site.finish(running)["status"] == "SUCCEEDED");
  far.troupe({"stop"});
  CHECK(is_empty(far.folder / "tmp"));
}

TEST_CASE("a start removes the folders that a head made after a cleaning, if it was killed whole") {
  Site site;
  const int daemon = site.start_head();
  const int node = site.json({"list", "nodes"}).at(0).at("pid");
  testing::remove_busy_folder(site.folder / "tmp");
  CHECK(site.troupe({"job", "submit", "--", "true"}).status == 0);
  testing::freeze(node);
  kill(daemon, SIGKILL);
  kill(node, SIGKILL);
  REQUIRE(eventually([&] { return has_ended(daemon) && has_ended(node); }));
  const std::vector<Path> left{std::filesystem::directory_iterator{site.folder / "tmp"}, {}};
  REQUIRE(left.size() == 1);
  site.start_head();
  CHECK_FALSE(exists(left[0]));
}

TEST_CASE("a full disk cuts a job's log where it says, and does not fail the job", "[.full-disk][JOB-4]") {
  SiteOnSmallDisk site;
  const std::string id = site.submit(
      "echo 1;" + await_file(site.folder / "full") + "seq 200000; seq 9999 >>$TROUPE_JOB_METRICS; touch " +
      (site.folder / "printed").string() + ";" + await_file(site.folder / "room") + "echo last");
  std::ignore = site.pids(id, 1);
  site.disk.fill();
  site.folder.write("full", "");
  REQUIRE(eventually([&] { return exists(site.folder / "printed"); }));
  site.disk.make_room();
  site.folder.write("room", "");

  const Json job = site.finish(id);
  CHECK(job["status"] == "SUCCEEDED");
  CHECK_THAT(job["message"], Catch::Contains("bytes of its log could not be written: No space left"));
  CHECK_THAT(site.log(id),
             Catch::StartsWith("1\n1\n2\n3\n") && Catch::EndsWith("\nlast\n") &&
                 Catch::Contains("bytes could not be written here: No space left on device]\n"));
}

TEST_CASE("a job that ends on a full disk keeps its status", "[.full-disk][JOB-4]") {
  SiteOnSmallDisk site;
  const std::string deleted = site.submit("true");
  std::ignore = site.finish(deleted);
  const std::string id = site.submit("echo 1;" + await_file(site.folder / "full"));
  std::ignore = site.pids(id, 1);

  SECTION("although the head is killed before there is room") {
    site.disk.fill();
    site.folder.write("full", "");
    CHECK(site.finish(id)["message"] == "Its command exited with status 0.");
    CHECK_THAT(site.troupe({"job", "submit", "--", "true"}).errors, Catch::Contains("disk is full"));
    CHECK(site.troupe({"job", "delete", deleted}).status == 0);
    site.kill_head();
    site.disk.make_room();
  }
  SECTION("by writing it later, when the reserve is used up") {
    resize_file(site.home() / "head/jobs.db.reserve", 0);
    site.disk.fill();
    site.folder.write("full", "");
    CHECK_THAT(site.finish(id)["message"], Catch::Contains("not on disk yet"));
    site.disk.make_room();
    CHECK(eventually([&] { return site.job(id)["message"] == "Its command exited with status 0."; }));
    site.kill_head();
  }
  SECTION("although the reserve is used up and the head's process is killed") {
    resize_file(site.home() / "head/jobs.db.reserve", 0);
    site.disk.fill();
    site.folder.write("full", "");
    CHECK_THAT(site.finish(id)["message"], Catch::Contains("not on disk yet"));
    site.kill_head_process();
    site.disk.make_room();
    CHECK(eventually([&] { return site.job(id)["message"] == "Its command exited with status 0."; }));
    site.kill_head();
  }
  site.start_head();
  CHECK(site.job(id)["status"] == "SUCCEEDED");
  CHECK(site.job(id)["message"] == "Its command exited with status 0.");
}

TEST_CASE("a pending job starts only once a full disk has room to record that", "[.full-disk][JOB-6]") {
  SiteOnSmallDisk site;
  const Path runs = site.folder / "runs";
  const std::string holder = site.submit("echo $$; exec sleep 600", {"--cpus", "2"});
  const int command = site.pids(holder, 1).at(0);
  const std::string id = site.submit("echo >>" + runs.string(), {"--cpus", "2"});
  resize_file(site.home() / "head/jobs.db.reserve", 0);
  site.disk.fill();
  kill(supervisor_above(command), SIGKILL);
  CHECK(eventually([&] { return site.job(id)["message"].get<std::string>().starts_with("It starts once"); }));
  CHECK_FALSE(exists(runs));
  site.disk.make_room();
  CHECK(site.finish(id)["status"] == "SUCCEEDED");
  CHECK(read_file(runs) == "\n");
}

TEST_CASE("a pending job that is stopped on a full disk never runs", "[.full-disk][JOB-2]") {
  SiteOnSmallDisk site;
  const Path runs = site.folder / "runs";
  const std::string id = site.submit("echo >>" + runs.string(), {"--resource", "licence=1"});
  resize_file(site.home() / "head/jobs.db.reserve", 0);
  site.disk.fill();
  CHECK(site.troupe({"job", "stop", id}).status == 0);
  CHECK_THAT(site.job(id)["message"], Catch::Contains("not on disk yet"));
  site.kill_head_process();
  site.disk.make_room();
  std::ignore = site.json({"job", "list"});
  site.join(site, {"--resource", "licence=1"});
  CHECK(site.finish(id)["status"] == "STOPPED");
  CHECK_FALSE(exists(runs));
}

TEST_CASE("a log accounts for every byte that a full disk drops", "[.full-disk][JOB-4]") {
  const testing::ScratchFolder folder;
  const SmallDisk disk{folder / "disk"};
  const Path log = folder / "disk/log";
  LogWriter writer{log, 1U << 20U};
  const std::string report = "\n[troupe: 8 bytes could not be written here: No space left on device]\n";
  disk.fill();
  writer.append("12345");
  writer.append("678");
  CHECK(writer.lost() == 8);
  disk.make_room();
  writer.append("");
  CHECK(read_log(log, 0, SIZE_MAX).bytes == report);

  disk.fill();
  writer.append(std::string(200'000, 'x'));
  const std::size_t kept = log_size(log) - report.size();
  CHECK(kept + writer.lost() == 200'008);
  disk.make_room();
  writer.append("end");
  CHECK(read_log(log, report.size() + kept, SIZE_MAX).bytes ==
        fmt::format("\n[troupe: {} bytes could not be written here: No space left on device]\nend",
                    200'000 - kept));
}

}  // namespace
}  // namespace troupe::cli
