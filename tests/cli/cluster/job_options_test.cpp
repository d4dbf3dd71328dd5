// A job's retries, time limit, variables and archives, and what is said of a job that waits.

#include "cluster/job_variables.hpp"
#include "cluster/slurm_allocation.hpp"
#include "site.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <catch2/catch.hpp>

#include <csignal>

namespace troupe::cli {
namespace {

TEST_CASE("a failed job runs again, and its log has every try") {
  Site site;
  site.start_head();
  const std::string script =
      fmt::format("echo >>{0}; n=$(wc -l <{0}); echo try $n; [ $n = 3 ]", (site.folder / "tries").string());
  const std::string id = site.submit(script, {"--retries", "5"});
  CHECK(site.finish(id)["status"] == "SUCCEEDED");
  CHECK(site.log(id) ==
        "try 1\n[troupe: Try 1 of 6 has failed. Its command exited with status 1.]\n"
        "try 2\n[troupe: Try 2 of 6 has failed. Its command exited with status 1.]\ntry 3\n");
  const Json spent = site.finish(site.submit("exit 4", {"--retries", "1"}));
  CHECK(spent["status"] == "FAILED");
  CHECK(spent["message"] == "It was tried 2 times. Its command exited with status 4.");
  CHECK_THAT(site.troupe({"job", "submit", "--retries", "1001", "--", "true"}).errors,
             Catch::Contains("`retries`"));
}

TEST_CASE("a lost job runs again, its retries are counted through a restart of the head, and a stop ends it",
          "[JOB-6]") {
  Site site;
  site.start_head();
  const Path pid_file = site.folder / "pid";
  const std::string id = site.submit(
      fmt::format("echo $$ >{}; echo began; exec sleep 600", pid_file.string()), {"--retries", "3"});
  const auto await_log = [&](const std::string& text) {
    REQUIRE(eventually([&] {
      const std::string log = site.log(id);
      return log.find(text) != std::string::npos && log.ends_with("began\n");
    }));
  };
  const auto lose = [&] { kill(supervisor_above(std::stoi(read_file(pid_file))), SIGKILL); };
  await_log("began");
  lose();
  await_log("Try 1 of 4 has failed. It could not run to its end");
  site.kill_head_process();
  lose();
  await_log("Try 2 of 4");
  site.troupe({"job", "stop", id});
  CHECK(site.job(id)["status"] == "STOPPED");
  CHECK(std::ranges::count(site.log(id), '\n') == 5);
}

TEST_CASE("a job that runs past its time limit is stopped, and has failed") {
  Site site;
  site.start_head();
  const Json late = site.finish(site.submit("sleep 600", {"--time-limit", "0.1", "--retries", "1"}));
  CHECK(late["status"] == "FAILED");
  CHECK(late["message"] == "It was tried 2 times. It ran past its time limit.");
  CHECK(site.finish(site.submit("true", {"--time-limit", "600"}))["status"] == "SUCCEEDED");
  CHECK(site.troupe({"job", "submit", "--time-limit", "0", "--", "true"}).status == 2);
}

TEST_CASE("--env can use the job's own variables, and an unknown one is named in the log") {
  Site site;
  site.start_head();
  const std::string id = site.submit(R"([ "$CONF" = "$PWD/my.conf" ] && echo "$NAME")",
                                     {"--id", "mine", "--env", "CONF=${TROUPE_WORKING_DIR}/my.conf", "--env",
                                      "NAME=${TROUPE_JOB_ID}${NO_SUCH_THING}"});
  CHECK(site.finish(id)["status"] == "SUCCEEDED");
  CHECK(site.log(id) == "[troupe: the variable NO_SUCH_THING is not set, so it stands for nothing]\nmine\n");
}

TEST_CASE("a variable refers to the job's others, or extends the one that it replaces") {
  const ExpandedVariables expanded =
      expand_variables({{"A", "${PATH}!${EMPTY}"}, {"PATH", "${PATH}:${Z}"}, {"Z", "z$ ${"}},
                       {{"PATH", "/${Z}"}, {"EMPTY", ""}, {"Z", "old"}});
  CHECK(expanded.values == Environment{{"A", "/${Z}:z$ ${!"}, {"PATH", "/${Z}:z$ ${"}, {"Z", "z$ ${"}});
  CHECK(expanded.unknown.empty());
  CHECK_THROWS_AS(expand_variables({{"A", "${B}"}, {"B", "${A}"}}, {}), InvalidArgument);
  Environment doubling{{"V0", "x"}};
  for (int i = 0; i < 40; ++i) doubling[fmt::format("V{}", i + 1)] = fmt::format("${{V{0}}}${{V{0}}}", i);
  CHECK_THROWS_AS(expand_variables(doubling, {}), LimitExceeded);
}

TEST_CASE("the GPUs of a Slurm job's machines are read from scontrol") {
  CHECK(gpus_by_host_list("   NumNodes=6 NumCPUs=9\n   JOB_GRES=gpu:9\n"
                          "     Nodes=a[1-2,5] CPU_IDs=0-3 Mem=1 GRES=gpu:2(IDX:0-1)\n"
                          "     Nodes=b CPU_IDs=0 Mem=1 GRES=nic:1,gpu:a100:2(IDX:0,3),gpu:t4:1(IDX:4)\n"
                          "     Nodes=c,d CPU_IDs=0 Mem=1 GRES=\n") ==
        std::map<std::string, std::uint64_t>{{"a[1-2,5]", 2}, {"b", 3}, {"c,d", 0}});
}

TEST_CASE("a tar archive is a working folder, unless it holds a link", "[ZIP-1]") {
  Site site;
  site.start_head();
  site.folder.write("work/sub/é.txt", "packed\n");
  const auto upload = [&](const std::string& name, const std::string& prepare) {
    const std::string script =
        fmt::format("cd {}; {}; tar -czf ../{} .", (site.folder / "work").string(), prepare, name);
    REQUIRE(site.finish(site.submit(script))["status"] == "SUCCEEDED");
    return site.http("PUT /api/packages/gcs/" + name, read_file(site.folder / name));
  };
  REQUIRE(upload("a.tar.gz", "true").status == 200);
  site.kill_head_process();
  std::ignore = site.json({"job", "list"});
  site.http(
      "POST /api/jobs/",
      R"({"entrypoint": "cat sub/é.txt", "submission_id": "a", "runtime_env": {"working_dir": "gcs://a.tar.gz"}})");
  CHECK(site.finish("a")["status"] == "SUCCEEDED");
  CHECK(site.log("a") == "packed\n");
  CHECK_THAT(upload("b.tar.gz", "ln sub/é.txt hard").body, Catch::Contains("is a link"));
  CHECK_THAT(upload("c.tar.gz", "rm hard; ln -s /etc soft").body, Catch::Contains("is a link"));
}

TEST_CASE("when a job's own command holds what its tasks need, the message names the job and the remedy") {
  Site site;
  site.start_head();
  site.submit(FIRST_PROGRAM, {"--id", "greedy", "--cpus", "2"});
  Json pending;
  REQUIRE(eventually([&] {
    pending = site.json({"status"})["pending"];
    return !pending.empty() && pending[0]["what"] == "square";
  }));
  CHECK_THAT(pending[0]["why"],
             Catch::Contains("Held by job greedy on node 1") && Catch::Contains("without --cpus"));
  const std::string next = site.submit("true", {"--cpus", "1"});
  CHECK(eventually([&] { return site.job(next)["message"] == "Held by job greedy on node 1 (2 cpus)."; }));
}

}  // namespace
}  // namespace troupe::cli
