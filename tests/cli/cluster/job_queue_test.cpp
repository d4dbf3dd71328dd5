// The order in which jobs start, and the limits on what ended jobs leave behind.

#include "site.hpp"

#include <fmt/core.h>
#include <catch2/catch.hpp>

namespace troupe::cli {
namespace {

/// Submits a job that runs until the test makes the file with its id as the name.
void hold_cpus(const Site& site, const std::string& id, const std::string& cpus) {
  site.submit("echo $$;" + await_file(site.folder / id), {"--id", id, "--cpus", cpus});
  std::ignore = site.pids(id, 1);
}

/// Submits a job that adds its id to the file `order`.
void sign_in(const Site& site, const std::string& id, Words flags) {
  flags.insert(flags.end(), {"--id", id});
  site.submit(fmt::format("echo {} >>{}", id, (site.folder / "order").string()), flags);
}

TEST_CASE("jobs start by priority and then by age, also after a restart of the head", "[QUEUE-1]") {
  const bool restarts = GENERATE(false, true);
  Site site;
  site.start_head();
  hold_cpus(site, "first", "2");
  sign_in(site, "low", {"--cpus", "1.5", "--priority", "-1"});
  sign_in(site, "old", {"--cpus", "2"});
  sign_in(site, "young", {"--cpus", "1.25"});
  sign_in(site, "high", {"--cpus", "1.5", "--priority", "7"});
  if (restarts) site.kill_head_process();
  CHECK(site.job("high")["priority"] == 7);
  REQUIRE(eventually([&] { return site.json({"status"})["pending"].size() == 4; }));
  site.folder.write("first", "");
  std::ignore = site.finish("low");
  CHECK(read_file(site.folder / "order") == "high\nold\nyoung\nlow\n");
  for (const char* priority : {"1.5", "high", "2000000"})
    CHECK(site.troupe({"job", "submit", "--priority", priority, "--", "true"}).status == 2);
}

TEST_CASE("a small job passes a large one within the backfill time", "[QUEUE-2]") {
  Site site;
  site.start_head({"--backfill", "600"});
  hold_cpus(site, "first", "1.5");
  sign_in(site, "large", {"--cpus", "1"});
  sign_in(site, "small", {"--cpus", "0.5"});
  CHECK(site.finish("small")["status"] == "SUCCEEDED");
  CHECK(site.job("large")["status"] == "PENDING");
}

TEST_CASE("after the backfill time a large job keeps later ones out, but no task and no other node",
          "[QUEUE-2]") {
  Site site;
  site.start_head({"--backfill", "0"});
  hold_cpus(site, "first", "1");
  sign_in(site, "never", {"--cpus", "64"});
  sign_in(site, "large", {"--cpus", "2"});
  sign_in(site, "small", {"--cpus", "0.5"});
  CHECK(eventually([&] {
    return site.job("small")["message"] == "The free room is kept for job large, which is ahead of it.";
  }));
  CHECK(site.troupe({"job", "submit", "--", TROUBLE_PROGRAM, "nap", "/"}).output == "slept well\n");
  CHECK(site.job("small")["status"] == "PENDING");

  if (GENERATE(true, false)) {
    site.join(site);
    CHECK(site.finish("small")["driver_node_id"] == "2");
  } else {
    site.folder.write("first", "");
    std::ignore = site.finish("small");
    CHECK(read_file(site.folder / "order") == "large\nsmall\n");
  }
}

TEST_CASE("a job that is held back keeps no smaller one off a node that it could not use", "[QUEUE-2]") {
  Site site;
  site.start_head({"--backfill", "0"});
  hold_cpus(site, "first", "0.25");
  site.join(site, {"--label", "size=small"});
  site.submit("echo $$;" + await_file(site.folder / "second"),
              {"--id", "second", "--cpus", "1", "--label", "size=small"});
  std::ignore = site.pids("second", 1);
  sign_in(site, "large", {"--cpus", "2"});
  sign_in(site, "middle", {"--cpus", "1.5"});
  sign_in(site, "small", {"--cpus", "1"});
  REQUIRE(eventually([&] { return site.json({"status"})["pending"].size() == 3; }));
  site.folder.write("second", "");
  CHECK(site.finish("small")["driver_node_id"] == "2");
}

TEST_CASE("the oldest ended jobs and their folders go once there are more than the limits") {
  Site site;
  site.start_head({"--keep-jobs", "2", "--keep-job-folders", "1"});
  const Path foreign = site.folder.write("tmp/troupe-job-of-another-cluster/work/result", "");
  hold_cpus(site, "running", "0");
  const auto folder_of = [&](const std::string& id) {
    std::ignore = site.finish(site.submit("touch result; printf %s \"$PWD\"", {"--id", id}));
    return Path{site.log(id)};
  };
  const std::vector folders{folder_of("a"), folder_of("b"), folder_of("c")};
  CHECK_FALSE(exists(folders[0]));
  CHECK_FALSE(exists(folders[1]));
  CHECK(exists(folders[2] / "result"));
  CHECK(exists(foreign));
  CHECK(eventually([&] { return site.http("GET /api/jobs/a").status == 404; }));
  CHECK(site.json({"job", "list"}).size() == 3);
}

}  // namespace
}  // namespace troupe::cli
