#include "site.hpp"
#include "support/freeze.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <catch2/catch.hpp>

#include <algorithm>
#include <csignal>

namespace troupe::cli {
namespace {

void check_refusal(const Ran& ran, int status, const std::string& cause) {
  CHECK(ran.status == status);
  CHECK(ran.output.empty());
  CHECK_THAT(ran.errors, Catch::Contains(cause));
}

TEST_CASE("a head makes a private token once, and stop ends it with its nodes") {
  Site site;
  const int head = site.start_head();
  const int node = site.join(site);
  const std::string token = read_file(site.home() / "token");
  CHECK(token.size() == 65);
  CHECK(status(site.home() / "token").permissions() == std::filesystem::perms{0600});

  CHECK(site.troupe({"stop"}).status == 0);
  CHECK(has_ended(head));
  CHECK(has_ended(node));
  check_refusal(site.troupe({"status"}), 1, "cannot reach the head");
  CHECK(site.troupe({"stop"}).status == 0);
  site.start_head();
  CHECK(read_file(site.home() / "token") == token);
}

TEST_CASE("a job runs in the temporary folder of its own node") {
  Site head;
  head.start_head();
  const Site member;
  member.join(head, {"--label", "disk=scratch"});
  const std::string id = head.submit("echo $TMPDIR; pwd", {"--label", "disk=scratch"});
  CHECK(head.finish(id).at("status") == "SUCCEEDED");
  const std::string folder = member.folder / "tmp";
  CHECK(head.log(id).starts_with(folder + "\n" + folder + "/troupe-job-"));
}

TEST_CASE("a relative TMPDIR is taken from the folder that a head is started in") {
  const Site site;
  const Path here = std::filesystem::current_path();
  current_path(site.folder.path());
  const Ran started =
      site.troupe({"start", "--head", "--port", "0", "--http-port", "0"}, {{"TMPDIR", "tmp"}});
  current_path(here);
  REQUIRE(started.status == 0);
  CHECK_FALSE(is_empty(site.folder / "tmp"));
  CHECK(site.troupe({"job", "submit", "--", "printenv", "TMPDIR"}).output ==
        canonical(site.folder / "tmp").string() + "\n");
}

TEST_CASE("a job's command without `--` before it is refused with that advice") {
  check_refusal(Site{}.troupe({"job", "submit", "./simulate", "3"}), 2, "after `--`");
}

TEST_CASE("a start removes the folders of a head that was killed whole, and not while its node lives") {
  Site site;
  const int daemon = site.start_head();
  const int node = site.json({"list", "nodes"}).at(0).at("pid");
  const std::vector<Path> folders{std::filesystem::directory_iterator{site.folder / "tmp"}, {}};
  REQUIRE(folders.size() == 2);
  const auto left = [&] {
    return std::ranges::count_if(folders, [](const Path& each) { return exists(each); });
  };
  Site other;
  create_directories(other.home() / "head");
  copy(site.home() / "head/temporary", other.home() / "head/temporary",
       std::filesystem::copy_options::recursive | std::filesystem::copy_options::copy_symlinks);
  other.start_head();
  CHECK(left() == 2);

  testing::freeze(node);
  kill(daemon, SIGKILL);
  CHECK(eventually([&] { return has_ended(daemon); }));
  CHECK(other.troupe({"stop"}).status == 0);
  other.start_head();
  kill(node, SIGKILL);
  REQUIRE(eventually([&] { return has_ended(node); }));
  REQUIRE(left() == 2);
  site.start_head();
  CHECK(left() == 0);
}

TEST_CASE("a daemon that cannot start exits, and does not abort") {
  const Site site;
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // The daemon becomes this process's child.
  const Ran ran = site.troupe({"start", "--address", "127.0.0.1:1"});
  prctl(PR_SET_CHILD_SUBREAPER, 0);
  check_refusal(ran, 2, "there is no token");
  int status = 0;
  REQUIRE(waitpid(-1, &status, 0) > 0);
  CHECK(exit_code_of(status) == 1);
}

TEST_CASE("a start that cannot work says why") {
  Site site;
  site.start_head();
  const Site other;
  check_refusal(site.troupe({"start", "--head", "--port", "0", "--http-port", "0"}), 1,
                "a head already runs");
  check_refusal(other.troupe({"start", "--head", "--port", site.port, "--http-port", "0"}), 1, "in use");
  check_refusal(other.troupe({"start", "--head", "--port", "0", "--http-port", site.http_port}), 1, "in use");
  check_refusal(other.troupe({"start", "--address", site.address}), 2, "there is no token");
  check_refusal(other.troupe({"start", "--address", site.address}, {{"TROUPE_TOKEN", "wrong"}}), 1, "token");
  check_refusal(other.troupe({"start"}), 2, "--head");
  check_refusal(other.troupe({"start", "--head", "--port", "70000"}), 2, "--port");
  check_refusal(other.troupe({"start", "--address", site.address, "--http-port", "0"}), 2, "need --head");
  check_refusal(other.troupe({"start", "--address", site.address, "--head-grace", "5"}), 2, "needs --head");
  for (const char* grace : {"-1", "soon", "1e9"})
    check_refusal(other.troupe({"start", "--head", "--head-grace", grace}), 2, "--head-grace");
  check_refusal(other.troupe({"status"}), 1, "no head is known");
  check_refusal(other.troupe({"slurm", "--", "true"}), 2, "batch script");
  CHECK(site.json({"list", "nodes"}).size() == 1);

  site.troupe({"stop"});
  check_refusal(other.troupe({"start", "--address", site.address}, {{"TROUPE_TOKEN", "any"}}), 1,
                site.address);
}

TEST_CASE("a head whose jobs' files are damaged does not start, and says why") {
  Site site;
  const std::string damaged = GENERATE("jobs.db", "packages");
  const Path file = site.folder.write("home/head/" + damaged, std::string(4096, 'x'));
  check_refusal(site.troupe({"start", "--head", "--port", "0", "--http-port", "0"}), 1, file);
  CHECK(eventually([&] { return is_empty(site.folder / "tmp"); }));
  remove(file);
  site.start_head();
}

TEST_CASE("slurm runs its job through a restart of the head") {
  const Site site;
  const std::string script = R"(
    head=$(troupe status --json | sed -n '/"head"/{n;s/[^0-9]//gp}')
    echo before; kill -KILL "$head"; troupe job list >/dev/null 2>&1 && echo after)";
  const Ran ran = site.troupe({"slurm", "--", "sh", "-c", script},
                              {{"SLURM_JOB_NUM_NODES", "1"}, {"SLURMD_NODENAME", "here"}});
  INFO(ran.errors);
  CHECK(ran.status == 0);
  CHECK(ran.output == "before\nafter\n");
  CHECK_THAT(ran.errors, Catch::Contains("the head is back"));
  CHECK(is_empty(site.folder / "tmp"));
}

TEST_CASE("a node that shares its home with a head says which head commands go to") {
  Site site;
  site.start_head();
  CHECK_THAT(site.troupe({"start", "--address", site.address, "--cpus", "1"}).output,
             Catch::Contains("`troupe status` go to that head") &&
                 Catch::Contains("give them `--address " + site.address + " --token-file FILE`"));
}

TEST_CASE("another machine's commands find the head by either port, with a token as editors save it") {
  Site site;
  site.start_head({"--token-file", site.folder.write("secret", "sesame")});
  Site other;
  for (const std::string& saved :
       Words{"\xEF\xBB\xBFsesame\r\n", {"\xFF\xFEs\0e\0s\0a\0m\0e\0\r\0\n\0", 18}}) {
    CHECK(other
              .json({"status", "--address", site.address, "--token-file",
                     other.folder.write("token", saved)})["nodes"]
              .size() == 1);
  }
  const std::string url = "http://127.0.0.1:" + site.http_port;
  CHECK(other.troupe({"status"}, {{"TROUPE_ADDRESS", url}, {"TROUPE_TOKEN", "sesame"}}).status == 0);
  check_refusal(other.troupe({"status"}, {{"TROUPE_ADDRESS", url}, {"TROUPE_TOKEN", "wrong"}}), 1, "token");
  other.join(site);
  CHECK(other.json({"status"})["nodes"].size() == 2);
}

TEST_CASE("status and list show what a job holds, and a drained node leaves when it is done") {
  Site site;
  site.start_head();
  const int node = site.join(site, {"--label", "place=far"});
  const std::string id =
      site.submit("echo $$; exec sleep 600", {"--id", "holder", "--cpus", "0.25", "--label", "place=far"});
  const int command = site.pids(id, 1).at(0);
  CHECK(site.json({"list", "nodes"})[1]["available"]["cpus"] == 0.75);
  CHECK_THAT(site.troupe({"status"}).output, Catch::Contains("0.25/1") && Catch::Contains("1 RUNNING"));
  CHECK(site.json({"list", "actors"})[0]["name"] == "holder");
  CHECK_THAT(site.troupe({"list", "actors"}).output,
             Catch::Contains("job   holder") && !Catch::Contains("Supervisor"));
  CHECK(eventually([&] {
    return site.json({"list", "tasks"}).dump().find(R"("name":"job holder")") != std::string::npos;
  }));
  CHECK(site.json({"list", "objects"}).is_array());

  check_refusal(site.troupe({"drain", "9"}), 2, "9");
  CHECK(site.troupe({"drain", "2"}).status == 0);
  CHECK(site.json({"list", "nodes"})[1]["state"] == "draining");
  CHECK_FALSE(has_ended(command));
  site.troupe({"job", "stop", id});
  CHECK(eventually([&] { return has_ended(node); }));
}

}  // namespace
}  // namespace troupe::cli
