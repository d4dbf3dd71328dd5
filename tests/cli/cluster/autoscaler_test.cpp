// The autoscaler in a real head, with machines that are processes.

#include "site.hpp"

#include <fmt/core.h>
#include <catch2/catch.hpp>

#include <csignal>
#include <sstream>

namespace troupe::cli {
namespace {

Words autoscale(Site& site, const std::string& command, const std::string& rest) {
  return {"--autoscale", site.folder.write("scale.toml", fmt::format("provider = 'command'\ncommand = {}\n{}",
                                                                     command, rest))};
}

Words autoscale_locally(Site& site, const std::string& rest) {
  return autoscale(site, fmt::format("['{}']", LOCAL_PROVIDER), rest);
}

std::ptrdiff_t live_nodes(const Site& site) {
  return std::ranges::count_if(site.json({"list", "nodes"}),
                               [](const Json& node) { return node["alive"] == true; });
}

bool status_shows(const Site& site, const std::string& text) {
  return eventually([&] { return site.troupe({"status"}).output.find(text) != std::string::npos; });
}

TEST_CASE("a burst grows the cluster to its maximum, through a restart of the head, and it shrinks again") {
  Site site;
  site.start_head(autoscale_locally(site, "idle_timeout = 1\n[node_types.small]\ncpus = 1\nmax = 3\n"));
  const Path marks = site.folder.write("marks/.keep", "").parent_path();
  const std::string job = site.submit(fmt::format("{} burst {}", TROUBLE_PROGRAM, marks.string()));
  REQUIRE(eventually(
      [&] { return exists(marks / "node-2") && exists(marks / "node-3") && exists(marks / "node-4"); }));
  CHECK(status_shows(site, ": work waits for 1 cpu."));
  site.kill_head_process();
  CHECK(status_shows(site, "work waits for 1 cpu, but small is at its maximum of 3."));
  CHECK(live_nodes(site) == 4);

  site.folder.write("marks/go", "");
  CHECK(site.finish(job)["status"] == "SUCCEEDED");
  CHECK(site.log(job) == "sum 5050\n");
  CHECK(eventually([&] { return is_empty(site.home() / "machines"); }));
  CHECK(site.json({"list", "nodes"}).size() == 4);
  CHECK(live_nodes(site) == 1);
  CHECK(status_shows(site, "it has been idle for"));
}

TEST_CASE("a node is started for a label that no node has, and stopping the head removes it") {
  Site site;
  site.start_head(
      autoscale_locally(site, "[node_types.far]\ncpus = 1\nmax = 1\nlabels = { zone = 'b c' }\n"));
  CHECK(site.finish(site.submit("true", {"--label", "zone=b c"}))["driver_node_id"] == "2");
  CHECK(status_shows(site, "waits for a node with zone=b c."));
  CHECK_THAT(site.troupe({"job", "submit", "--", TROUBLE_PROGRAM, "impossible"}).output,
             Catch::Contains("no type of node that can be started would do"));
  const int node = site.json({"list", "nodes"}).at(1)["pid"];
  site.troupe({"stop"});
  CHECK(is_empty(site.home() / "machines"));
  CHECK(eventually([&] { return has_ended(node); }));
}

TEST_CASE("a task that only a node yet to be started could run waits for it") {
  Site site;
  site.start_head(autoscale(site, "['true']",
                            "start_timeout = 600\n[node_types.big]\ncpus = 64\nmemory = '24G'\nmax = 1\n"));
  site.submit(TROUBLE_PROGRAM " impossible");
  CHECK(status_shows(site, "work waits for 64 cpus, 23.5 GiB of memory."));
  CHECK(status_shows(site, "it ended before its node joined. No big is started for 10 s."));
}

TEST_CASE("a provider's refusal shows in the status, and the next try waits") {
  Site site;
  site.start_head(autoscale(site, R"(['sh', '-c', '[ $0 = list ] || { echo out of stock >&2; exit 3; }'])",
                            "[node_types.small]\ncpus = 1\nmin = 2\nmax = 2\n"));
  CHECK(status_shows(site, "sh exited with status 3: out of stock. No small is started for 10 s."));
  CHECK(status_shows(site,
                     "fewer nodes than the minimum, but small has failed to start, and is tried again in"));
}

TEST_CASE("stopping the head names the machines that could not be removed") {
  Site site;
  const std::string script =
      fmt::format("case $0 in start) echo $1 >>{0};; list) cat {0};; stop) exit 1;; esac",
                  site.folder.write("ids", "").string());
  site.start_head(
      autoscale(site, "['sh', '-c', '" + script + "']", "[node_types.small]\ncpus = 1\nmin = 2\nmax = 2\n"));
  REQUIRE(eventually([&] { return std::ranges::count(read_file(site.folder / "ids"), '\n') == 2; }));
  const auto stop = site.troupe({"stop"});
  CHECK(stop.status == 1);
  std::istringstream ids{read_file(site.folder / "ids")};
  for (std::string id; ids >> id;) CHECK_THAT(stop.errors, Catch::Contains(id));
}

TEST_CASE("an idle node stays while one of its workers owns a value that is in use") {
  Site site;
  site.start_head(autoscale_locally(site, "idle_timeout = 1\n[node_types.far]\ncpus = 1\nmax = 1\n"));
  const std::string job =
      site.submit(fmt::format("{} borrow {}", TROUBLE_PROGRAM, (site.folder / "go").string()));
  CHECK(status_shows(site, "Node 2 is idle, but stays for its results"));
  site.folder.write("go", "");
  CHECK(site.finish(job)["status"] == "SUCCEEDED");
}

TEST_CASE("with --drain-for, a node that gets SIGTERM lets its work end first") {
  Site site;
  site.start_head();
  const int daemon = site.join(site, {"--drain-for", "600", "--label", "place=far"});
  const std::string job = site.submit("echo $$;" + await_file(site.folder / "go"), {"--label", "place=far"});
  std::ignore = site.pids(job, 1);
  kill(daemon, SIGTERM);
  CHECK(eventually([&] { return site.json({"list", "nodes"})[1]["state"] == "draining"; }));
  site.folder.write("go", "");
  CHECK(site.finish(job)["status"] == "SUCCEEDED");
  CHECK(eventually([&] { return has_ended(daemon); }));
}

TEST_CASE("a head does not start with an autoscaler's config that is wrong") {
  Site site;
  const auto refusal = [&](const std::string& config) {
    const Ran ran = site.troupe({"start", "--head", "--port", "0", "--http-port", "0", "--autoscale",
                                 site.folder.write("scale.toml", config)});
    CHECK(ran.status == 2);
    return ran.errors;
  };
  CHECK_THAT(refusal("provider = 'cloud'"), Catch::Contains("scale.toml: `provider` must be"));
  const std::string type =
      "provider = 'command'\ncommand = ['./absent']\n[node_types.a]\ncpus = 1\nmax = 1\n";
  CHECK_THAT(refusal(type), Catch::Contains("/absent: No such file"));
  CHECK_THAT(refusal(type + "start_options = ['--stor', '1G']"), Catch::Contains("--stor"));
  CHECK_THAT(refusal("provider = 'kubernetes'\ncredentials = 'absent'\n[node_types.a]\ncpus = 1\nmax = "
                     "1\npod = 'a.json'"),
             Catch::Contains("absent/ca.crt"));
}

}  // namespace
}  // namespace troupe::cli
