// `troupe state`, `troupe actor` and the listing of dead actors, with the store of examples/key_value.

#include "site.hpp"

#include <catch2/catch.hpp>

#include <fstream>

namespace troupe::cli {
namespace {

std::string run_store(const Site& site, const std::string& words) {
  const std::string id = site.submit(std::string{KEY_VALUE_PROGRAM} + " " + words);
  CHECK(site.finish(id).at("status") == "SUCCEEDED");
  return site.log(id);
}

TEST_CASE("a backup of a running cluster restores its durable state on another machine") {
  Site site;
  site.start_head();
  CHECK(run_store(site, "add apples 5") == "5\n");
  const std::string backup = site.folder / "backup.db";
  REQUIRE(site.troupe({"state", "backup", backup}).status == 0);
  CHECK(run_store(site, "add apples 1") == "6\n");

  const Json state = site.json({"state", "list"}).at(0);
  CHECK(state.at("type") == "Shard");
  CHECK_THAT(site.troupe({"state", "erase", state.at("name")}).errors, Catch::Contains("is in use"));
  CHECK_THAT(site.troupe({"state", "erase", "a & b"}).errors,
             Catch::Contains("no state is stored as 'a & b'. If"));
  CHECK(site.troupe({"state", "restore", backup}).status != 0);
  CHECK(site.json({"list", "actors", "--all"}).at(0).at("durable") == true);
  CHECK(site.troupe({"actor", "logs", "nobody"}).status == 2);

  Site other;
  std::ofstream{other.folder / "text.db"} << "this is no backup, although it is named like one";
  CHECK_THAT(other.troupe({"state", "restore", other.folder / "text.db"}).errors,
             Catch::Contains("not a database"));
  REQUIRE(other.troupe({"state", "restore", backup}).status == 0);
  other.start_head();
  CHECK(run_store(other, "get apples") == "5\n");
  REQUIRE(other.troupe({"stop"}).status == 0);
  other.start_head();
  CHECK(run_store(other, "add apples 2") == "7\n");
}

}  // namespace
}  // namespace troupe::cli
