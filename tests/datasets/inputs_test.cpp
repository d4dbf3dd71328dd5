#include "datasets/rows.hpp"

#include <sys/stat.h>

namespace troupe::datasets {
namespace {

TEST_CASE_METHOD(DataFixture, "a folder's paperwork is not read as rows") {
  folder.write("set/data/train.csv", "a\n1\n");
  for (const char* name : {"README.md", "LICENSE", "_SUCCESS", "_temporary/0/part.csv", "_delta_log/0.json"})
    folder.write(std::string{"set/"} + name, "{\"b\":2}\n3\n");
  CHECK(json_of(Dataset::read(runtime, {folder / "set"})) == "{\"a\":1}\n");
  CHECK(json_of(Dataset::read(runtime, {"file://" + (folder / "set").string()})) == "{\"a\":1}\n");
  CHECK(Dataset::read(runtime, {folder / "set", folder / "set/README.md"}).count() == 5);
  folder.write("notes/README.md", "text alone");
  CHECK(Dataset::read(runtime, {folder / "notes"}).count() == 1);
}

TEST_CASE_METHOD(DataFixture, "a link that leads nowhere, or a pipe, is named") {
  folder.write("in/a.csv", "a\n1\n");
  std::filesystem::create_symlink("gone", folder / "in/b.csv");
  CHECK_THROWS_WITH(Dataset::read(runtime, {folder / "in"}), Contains("b.csv does not exist, or is a link"));
  REQUIRE(mkfifo((folder / "in/gone").c_str(), 0600) == 0);
  CHECK_THROWS_WITH(Dataset::read(runtime, {folder / "in/*.csv"}), Contains("b.csv is a pipe"));
}

TEST_CASE_METHOD(DataFixture, "a column that only a later file has can be chosen and typed") {
  folder.write("in/1.csv", "a\n1\n");
  folder.write("in/2.csv", "a,b\n2,3\n");
  CHECK(json_of(Dataset::read(runtime, {folder / "in"}).select({"b", "a"})) ==
        "{\"b\":null,\"a\":1}\n{\"b\":3,\"a\":2}\n");
  CHECK_THAT(json_of(Dataset::read(runtime, {folder / "in"}, {.types = {{"b", "string"}}})),
             Contains("\"b\":\"3\""));
  CHECK_THROWS_WITH(Dataset::read(runtime, {folder / "in"}, {.types = {{"c", "string"}}}).count(),
                    Contains("only the columns: a, b"));
}

TEST_CASE_METHOD(DataFixture, "partition folders give columns when asked to") {
  Dataset::range(runtime, 1).write(folder / "in/year=2024/town=New%20York/a.parquet");
  folder.write("in/year=2025/town=__HIVE_DEFAULT_PARTITION__/a.csv", "id\n1\n");
  CHECK(json_of(
            Dataset::read(runtime, {folder / "in"}, {.types = {{"year", "int32"}}, .path_columns = true})) ==
        "{\"id\":0,\"year\":2024,\"town\":\"New York\"}\n{\"id\":1,\"year\":2025,\"town\":null}\n");
}

}  // namespace
}  // namespace troupe::datasets
