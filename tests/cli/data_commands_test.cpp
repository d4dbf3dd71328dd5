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
  folder.write("times.csv", "a=b\n2025-01-01T00:00:00Z\n");
  CHECK_THAT(data({"schema", "times.csv", "--type", "a=b=timestamp[ms, tz=+01:00]"}),
             Catch::Contains("a=b  timestamp[ms, tz=+01:00]"));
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

  folder.write("late/1.jsonl", "{\"a\":1}\n{\"a\":\"all\"}\n");
  folder.write("late/2.jsonl", R"({"a":2,"b":3})");
  CHECK(data({"convert", "late", "-", "--filter", "b is null", "--select", "a"}) ==
        "{\"a\":1}\n{\"a\":\"all\"}\n");
  CHECK(data({"count", "late", "--filter", "b = 3"}) == "1\n");
  CHECK(std::ranges::count(errors, '\n') == 1);
}

TEST_CASE("troupe data filters, sorts and de-duplicates, from standard input to standard output") {
  ScratchFolder folder;
  const std::string input = folder.write("in", "user,day,ms\nb,1,5\na,1,20\na,2,30\nb,3,50\nb,3,50\nc,1,1\n");
  const auto data = [&](std::vector<std::string> arguments, int status = 0) {
    arguments.insert(arguments.begin(), "data");
    TroupeProcess process{folder, arguments, input};
    CHECK(process.wait() == status);
    CHECK(is_empty(folder / "tmp"));
    return status == 0 ? process.output() : process.errors();
  };
  CHECK(data({"convert", "-", "-", "--format", "csv", "--to", "csv", "--with", "s = ms / 10", "--filter",
              "ms > 2", "--sort", "day:desc", "--distinct-by", "user", "--select", "user,s", "--rename",
              "user=who"}) == "who,s\nb,5.0\na,3.0\n");
  CHECK_FALSE(exists(folder / "-"));
  CHECK(data({"count", "-", "--format", "csv", "--drop", "day,ms", "--distinct"}) == "3\n");
  data({"convert", "-", "days", "--format", "csv", "--partition-by", "day"});
  CHECK(data({"convert", "days", "-", "--filter", "day = 2"}) == "{\"user\":\"a\",\"ms\":30,\"day\":2}\n");
  folder.write("piped", data({"convert", "days", "-", "--to", "parquet"}));
  CHECK(data({"count", "piped"}) == "6\n");
  CHECK_THAT(data({"count", "-"}, 2),
             Catch::StartsWith("troupe: standard input: ") && Catch::Contains("--format"));
  CHECK_THAT(data({"count", "days", "--filter", "ms >"}, 2), Catch::Contains("at character 5"));

  folder.write("late/1.jsonl", R"({"a":1})");
  folder.write("late/2.jsonl", R"({"a":2,"b":3})");
  CHECK(data({"count", "late", "--filter", "b = 3"}) == "1\n");
}

}  // namespace
}  // namespace troupe::testing
