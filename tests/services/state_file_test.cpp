// The file of durable state, with no cluster.

#include <fstream>

#include <catch2/catch.hpp>
#include "services/state_database.hpp"
#include "support/scratch_folder.hpp"

namespace troupe::detail::state_file {
namespace {

TEST_CASE("a file of a later format, or of another kind, is refused and left as it is") {
  const testing::ScratchFolder folder;
  const std::string path = folder / "state.db";
  const auto [change, why] = GENERATE(table<const char*, const char*>(
      {{"PRAGMA user_version = 2", "this release reads up to 1"},
       {"PRAGMA application_id = 0", "does not hold Troupe's durable state"}}));
  std::ignore = StateDatabase{path};
  SqliteFile{path}.execute(change);
  const auto written = std::filesystem::last_write_time(path);
  CHECK_THROWS_WITH(StateDatabase{path}, Catch::Contains(why));
  CHECK(std::filesystem::last_write_time(path) == written);
  std::ofstream{path} << std::string(5000, 'x');
  CHECK_THROWS_AS(StateDatabase{path}, InvalidData);
}

TEST_CASE("while a backup is read, commits go on and the backup does not change") {
  const testing::ScratchFolder folder;
  StateDatabase database{folder / "state.db"};
  const ActorName actor{"", "a"};
  const std::string type = "A";
  const auto store = [&](char letter) {
    const std::map<std::string, MemberChanges> members{
        {"m", {.schema = "s", .entries = {{"k", std::string(5U << 20U, letter)}}}}};
    const StateWrite write{actor, type, members};
    database.commit({&write, 1});
  };
  store('1');
  const std::uint64_t size = database.freeze();
  store('2');
  store('3');
  std::ofstream{folder / "copy.db"} << database.read_frozen(0, size);
  database.thaw();
  CHECK(StateDatabase{folder / "copy.db"}.read(actor, "m", "").at("k").value().back() == '1');
  CHECK(database.read(actor, "m", "").at("k").value().back() == '3');
}

}  // namespace
}  // namespace troupe::detail::state_file
