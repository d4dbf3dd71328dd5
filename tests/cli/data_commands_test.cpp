#include "cli/troupe_process.hpp"

#include <catch2/catch.hpp>

#include <algorithm>

namespace troupe::testing {
namespace {

TEST_CASE("troupe data shows, counts, describes and converts files") {
  ScratchFolder folder;
  folder.write("in.csv", "code;price\n007;1,5\nragged\n008;2\n");
  std::string errors;
  const auto data = [&](std::vector<std::string> arguments, int status = 0) {
    arguments.insert(arguments.begin(), "data");
    TroupeProcess process{folder, arguments};
    CHECK(process.wait() == status);
    errors = process.errors();
    return process.output();
  };
  data({"count", "in.csv"}, 1);
  CHECK_THAT(errors, Catch::Contains("in.csv, line 3"));
  data({"convert", "in.csv", "out.parquet", "--skip-bad-rows"});
  CHECK_THAT(errors, Catch::Contains("Skipped 1 bad row"));
  CHECK(data({"count", "out.parquet"}) == "2\n");
  CHECK(data({"schema", "out.parquet"}) == "code   string\nprice  double\n");
  CHECK(data({"show", "out.parquet", "--limit", "1"}) == "code  price\n007   1.5\n");
  CHECK(data({"show", "--json", "*.parquet", "--columns", "price"}) == "{\"price\":1.5}\n{\"price\":2.0}\n");
  data({"show", "missing.csv"}, 2);

  folder.write("holes.jsonl", "{\"a\":\"=1\",\"b\":2}\n{\"a\":null}\n");
  data({"convert", "holes.jsonl", "holes.csv"});
  CHECK_THAT(errors, Catch::Contains("as a formula") && Catch::Contains("rows without any value"));

  folder.write("old.csv", "1;2\n\xB3;NA\n");
  data({"show", "old.csv"});
  CHECK(std::ranges::count(errors, '\n') == 2);
  CHECK_THAT(errors,
             Catch::Contains("--encoding") && Catch::Contains("took a row of numbers for the header"));
  CHECK(data({"show", "old.csv", "--json", "--encoding", "latin2", "--null", "NA", "--skip-lines", "0"}) ==
        "{\"1\":\"ł\",\"2\":null}\n");
  CHECK(errors.empty());
}

}  // namespace
}  // namespace troupe::testing
