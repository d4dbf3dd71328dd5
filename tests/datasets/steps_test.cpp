// Expressions, the steps that reshape rows, statistics, and what reaches the readers.

#include "datasets/rows.hpp"
#include "types.hpp"

#include <arrow/array/builder_primitive.h>
#include <arrow/compute/expression.h>
#include <arrow/table.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <fstream>
#include <random>
#include <thread>

namespace troupe::datasets {
namespace {

TEST_CASE_METHOD(DataFixture,
                 "an expression reads as SQL does, and its constants take the type of their column") {
  const std::string file =
      folder.write("a.csv", "id,city,day,my price\n1,Oslo,2025-01-31,1.5\n2,It's,2025-02-01,\n3,Olso,,7\n");
  const auto ids = [&](const char* condition, const ReadOptions& options = {}) {
    return numbers_of(Dataset::read(runtime, {file}, options).filter(parse_expression(condition)).batches());
  };
  CHECK(ids("id = 1 OR id >= 2 and not city like 'O%'") == Numbers{1, 2});
  CHECK(ids("city in ('It''s', 'x') or \"my price\" between 2 and 7") == Numbers{2, 3});
  CHECK(ids("day > '2025-01-31 12:00:00' or day is null") == Numbers{2, 3});
  CHECK(ids("-id * 2 + 7 / 2 = -0.5 and lower(city) != 'oslo'") == Numbers{2});
  CHECK(ids("\"my price\" < 10", {.types = {{"my price", "string"}}}) == Numbers{1, 3});
  CHECK(ids("round(id + 0.5) = id + 1 and round(id / 8, 2) in (0.13, 0.38)") == Numbers{1, 3});
  CHECK_THROWS_WITH(ids("round(id, id) = 1"), Contains("a number of digits"));
  CHECK_THROWS_WITH(ids("id > 'many'"), Contains("'many' cannot be compared with id, which is int64"));
  CHECK_THROWS_WITH(ids("town = 1"), Contains("no column \"town\"; the columns are: id, city"));
  CHECK_THROWS_WITH(ids("id >"), Contains("at character 5"));
  CHECK_THROWS_WITH(ids("day = null"), Contains("is null"));
  CHECK_THROWS_WITH(ids("id * 9223372036854775807 > 0"), Contains("overflow"));
  CHECK_THROWS_AS(parse_expression(std::string(300, '(')), LimitExceeded);
  CHECK_THROWS_AS(parse_expression(std::string(70'000, ' ')), LimitExceeded);
}

TEST_CASE_METHOD(DataFixture, "an expression keeps the digits of its numbers") {
  const std::string file = folder.write(
      "a.csv", "n,small,u,d,f,t\n20000001,100,18446744073709551615,0.35,0.1,2025-01-02 23:00:00\n");
  const Dataset row =
      Dataset::read(runtime, {file},
                    {.types = {{"small", "int8"}, {"u", "uint64"}, {"d", "decimal(9,2)"}, {"f", "float32"}}});
  const auto value = [&](const char* text) {
    return json_of(row.with_column("x", parse_expression(text)).select({"x"}));
  };
  const std::map<std::string, std::string> results{
      {"n / 2", "10000000.5"}, {"n + 0.5", "20000001.5"},  {"1000 / 3", "333.3333333333333"},
      {"small + 100", "200"},  {"small * small", "10000"}, {"d * 2", "0.70"},
      {"d * 1.1", "0.385"},    {"d / 1", "0.35"},          {"date(t)", "\"2025-01-02\""}};
  for (const auto& [text, result] : results)
    CHECK(value(text.c_str()) == fmt::format("{{\"x\":{}}}\n", result));
  for (const char* text : {"n > 0.5", "n > 1e6", "u > 5", "d = 0.35", "d < 5", "0.3499 < d", "d < 1e30",
                           "f = 0.1", "small < 1000", "n > f"}) {
    CAPTURE(text);
    CHECK(row.filter(parse_expression(text)).count() == 1);
  }
}

TEST_CASE_METHOD(DataFixture, "columns are added, renamed and dropped, and only those in use are read") {
  const Dataset rows = Dataset::read(runtime, {folder.write("a.csv", "a,b,c\n1,2,3\n")});
  const Dataset changed = rows.with_column("a", parse_expression("a + b")).rename({{"a", "b"}, {"b", "a"}});
  CHECK(json_of(changed.drop({"c"})) == "{\"b\":3,\"a\":2}\n");
  CHECK(json_of(changed.select({"b"})) == "{\"b\":3}\n");
  CHECK_THAT(changed.select({"b"}).explain(), Catch::StartsWith("read(1 file: a, b)"));
  CHECK_THROWS_WITH(rows.rename({{"a", "c"}}).count(), Contains("two columns called \"c\""));
  CHECK_THROWS_WITH(rows.drop({"d"}).count(), Contains("no column \"d\""));
}

TEST_CASE_METHOD(DataFixture, "a filter leaves row groups and partitions unread") {
  const Dataset numbers = Dataset::range(runtime, 3000, 1000).with_column("half", parse_expression("id / 2"));
  numbers.write(folder / "a.parquet");
  const auto page = parquet::ParquetFileReader::OpenFile(folder / "a.parquet")
                        ->metadata()
                        ->RowGroup(1)
                        ->ColumnChunk(0)
                        ->data_page_offset();
  std::fstream{folder / "a.parquet", std::ios::in | std::ios::out}.seekp(page) << std::string(200, '\xFF');
  const Dataset damaged =
      Dataset::read(runtime, {folder / "a.parquet"}, {.block_bytes = GENERATE(5000U, 1U << 20U)});
  CHECK_THROWS_AS(damaged.count(), Error);
  CHECK(numbers_of(damaged.filter(parse_expression("id = 999 or 1499.5 <= half or id is null")).batches()) ==
        Numbers{999, 2999});
  CHECK(damaged.filter(parse_expression("half = 600")).select({"half"}).count() == 1);

  numbers.write(folder / "parts/year=2025/a.parquet");
  create_directories(folder / "parts/year=2024");
  rename(folder / "a.parquet", folder / "parts/year=2024/a.parquet");
  const Dataset years = Dataset::read(runtime, {folder / "parts"}, {.path_columns = true});
  CHECK_THROWS_AS(years.count(), Error);
  CHECK(years.filter(parse_expression("year > 2024 and id > 9")).count() == 2990);
}

TEST_CASE_METHOD(DataFixture, "a partition that a manifest lists is skipped without being opened") {
  Dataset::range(runtime, 3)
      .with_column("k", parse_expression("id"))
      .write(folder / "in", {.partition_by = {"k"}});
  resize_file(*std::filesystem::directory_iterator{folder / "in/k=2"}, 10);
  const auto ones = [&] {
    return numbers_of(Dataset::read(runtime, {folder / "in"}).filter(parse_expression("k = 1")).batches());
  };
  CHECK(ones() == Numbers{1});
  Dataset::read(runtime, {folder.write("row.csv", "id,k\n7,1\n")}).write(folder / "in/k=2/added.parquet");
  CHECK(ones() == Numbers{1, 7});
}

TEST_CASE_METHOD(DataFixture, "skipping partitions changes no row, column or type") {
  const std::string extension = GENERATE(".parquet", ".arrow", ".csv", ".jsonl");
  const auto [excluded_rows, row_count] =
      GENERATE(table<std::string, std::uint64_t>({{R"({"x":2,"k":"1"})", 2},
                                                  {"{\"x\":2}\n{\"x\":3,\"k\":1}", 2},
                                                  {R"({"extra":true,"x":2})", 1},
                                                  {R"({"x":"two"})", 1},
                                                  {"{\"x\":9007199254740993}", 1}}));
  CAPTURE(extension, excluded_rows);
  const auto save = [&](const std::string& partition, const std::string& rows) {
    Dataset::read(runtime, {folder.write("rows.jsonl", rows)})
        .write(folder / "in" / partition / ("a" + extension));
  };
  save("k=0", R"({"x":0})");
  save("k=1", R"({"x":1.5})");
  save("k=2", R"({"x":2})");
  save("k=3", excluded_rows);
  const Dataset all = Dataset::read(runtime, {folder / "in"}, {.path_columns = true});
  const auto condition = parse_expression("k = '1'");
  const Dataset expected = all.materialize().filter(condition);
  CHECK(expected.count() == row_count);
  CHECK(json_of(all.filter(condition).settle()) == json_of(expected));
}

TEST_CASE_METHOD(DataFixture, "a random split puts each row in one part, whatever the blocks and the epoch") {
  const std::vector<Dataset> parts =
      Dataset::range(runtime, 10'000, 700).shuffle(1).random_split({8, 0, 2}, 5);
  const Numbers held_out = numbers_of(parts[2].batches());
  CHECK(std::abs(std::ssize(held_out) - 2000) < 150);
  CHECK(sorted(numbers_of(parts[0].union_with(parts[1]).union_with(parts[2]).batches())) ==
        integers_below(10'000));
  CHECK(numbers_of(Split{parts[2], {}}.batches(runtime, 0, 3)) == held_out);
  const auto sample = [&](std::int64_t block_rows, std::uint64_t seed) {
    return numbers_of(Dataset::range(runtime, 1000, block_rows).sample(0.1, seed).batches());
  };
  CHECK(sample(70, 1) == sample(1000, 1));
  CHECK(sample(70, 1) != sample(70, 2));
  CHECK_THROWS_WITH(parts[0].sample(1.5, 0), Contains("from 0 to 1"));
  CHECK_THROWS_AS(parts[0].random_split({1, -1, 1}, 0), InvalidArgument);
}

TEST_CASE_METHOD(DataFixture,
                 "statistics are the same in one block and in many, and equal keys are one group") {
  const std::string file = folder.write("a.csv", "k,v\n0.0,1\n-0.0,2\nnan,5\n0.0,2\n0.0,7\n-nan,\n0,\n1,\n");
  const Dataset rows = Dataset::read(runtime, {file}, {.block_bytes = GENERATE(16U, 4096U)});
  const auto of = [&](Statistic statistic) {
    return json_of(rows.group_by({"k"}, {{statistic, "v", "r"}}).select({"r"}));
  };
  CHECK(of(Statistic::Sum) == "{\"r\":12}\n{\"r\":null}\n{\"r\":5}\n");
  CHECK(of(Statistic::CountDistinct) == "{\"r\":3}\n{\"r\":0}\n{\"r\":1}\n");
  CHECK(of(Statistic::Median) == "{\"r\":2.0}\n{\"r\":null}\n{\"r\":5.0}\n");
  CHECK_THAT(of(Statistic::Variance),
             Catch::Matches(R"(\{"r":7\.33333333333333\d*\}\n\{"r":null\}\n\{"r":null\}\n)"));
  const Dataset all =
      rows.group_by({"k"}, {{Statistic::Median, "v"}, {Statistic::StdDev, "v"}, {Statistic::Mean, "v"}, {}});
  CHECK_THAT(json_of(all),
             Contains(R"("median_v":2.0,"stddev_v":2.7080128)") && Contains(R"("mean_v":3.0,"count":5)"));
}

// A saved Position counts rows in this order.
TEST_CASE_METHOD(DataFixture, "a shuffle keeps the order that the first release gave it") {
  std::uint64_t digest = 0;
  for (const std::int64_t id : numbers_of(Dataset::range(runtime, 600'000, 50'000).shuffle(7).batches()))
    digest = digest * 31 + id;
  CHECK(digest == 6210954351579863750U);
}

TEST_CASE_METHOD(DataFixture, "an equal split gives as many batches to each, although the files differ",
                 "[SPLIT-1]") {
  for (int file = 0; file < 11; ++file)
    Dataset::range(runtime, 1 + file * 7 % 13).write(folder / fmt::format("in/{:02}.parquet", file));
  const Split split{Dataset::read(runtime, {folder / "in"}), {.consumers = 2, .equal = true}};
  std::array<Numbers, 2> sizes;
  const auto consume = [&](std::size_t rank) {
    for (const Batch& batch : split.batches(runtime, rank)) sizes.at(rank).push_back(batch->num_rows());
  };
  std::thread other{consume, 1};
  consume(0);
  other.join();
  CHECK(sizes[0].size() > 1);
  CHECK(sizes[0] == sizes[1]);
}

}  // namespace
}  // namespace troupe::datasets
