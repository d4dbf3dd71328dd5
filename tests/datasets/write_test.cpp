#include <troupe/datasets/files.hpp>

#include "datasets/rows.hpp"

#include <arrow/compute/expression.h>

#include <sys/xattr.h>

#include <fstream>

namespace troupe::datasets {
namespace {

/// Fails at the row 7,000 while the file "trouble" exists, and leaves a mark for each batch that it passes.
Batch pass_unless_troubled(const Batch& batch, const std::string& folder) {
  const Numbers ids = numbers_of(batch);
  if (std::ranges::count(ids, 7000) > 0 && std::filesystem::exists(folder + "/trouble"))
    throw InvalidData{"trouble"};
  if (!ids.empty()) std::ofstream{fmt::format("{}/marks/{}", folder, ids[0])} << "ran";
  return batch;
}

struct ResumeFixture : DataFixture {
  ResumeFixture() {
    Dataset::range(runtime, 9000).write(folder / "in.csv");
    Dataset::range(runtime, 9000).write(folder / "in.csv.gz");
    folder.write("trouble", "");
    create_directory(folder / "marks");
  }
  Dataset read(const char* name) { return Dataset::read(runtime, {folder / name}, {.block_bytes = 4000}); }
  Dataset troubled(const Dataset& rows) {
    return rows.map_batches<pass_unless_troubled>({}, (folder / "").string());
  }
};

TEST_CASE_METHOD(ResumeFixture, "a write that failed goes on from its finished parts", "[WRITE-2]") {
  const Dataset numbers = Dataset::range(runtime, 9000, 500);
  const std::vector<Dataset> plans{
      troubled(read("in.csv")),
      troubled(read("in.csv.gz")),
      troubled(numbers.repartition(9)),
      troubled(numbers.limit(9000).sample(1, 0)),
      troubled(numbers.materialize()),
      troubled(numbers.join(Dataset::range(runtime, 1), {{"id"}, JoinKind::Left}))};
  const std::string extension = GENERATE("", ".jsonl");
  for (std::size_t i = 0; i < plans.size(); ++i) {
    CAPTURE(i, extension);
    const std::filesystem::path out = folder / fmt::format("out{}/rows{}", i, extension);
    folder.write("trouble", "");
    CHECK_THROWS_WITH(plans[i].write(out, {.resume = true}), Contains("trouble"));
    CHECK_FALSE(exists(out));
    remove(folder / "trouble");
    REQUIRE(remove(folder / "marks/0"));
    CHECK_THAT(warnings_during([&] { CHECK(plans[i].write(out, {.resume = true}) == 9000); }),
               Contains("going on after"));
    CHECK_FALSE(exists(folder / "marks/0"));
    CHECK((numbers_of(Dataset::read(runtime, {out}).batches()) == integers_below(9000)));
    CHECK(std::distance(std::filesystem::directory_iterator{out.parent_path()}, {}) == 1);
    // One file keeps its fingerprint only on a file system with extended attributes.
    if (!extension.empty() && setxattr(out.c_str(), "user.probe", "", 0, 0) != 0) continue;
    CHECK_THAT(warnings_during([&] { CHECK(plans[i].write(out, {.resume = true}) == 9000); }),
               Contains("nothing is written"));
    CHECK_THROWS_WITH(numbers.write(out, {.resume = true}), Contains("cannot resume"));
  }
}

TEST_CASE_METHOD(ResumeFixture, "a write is not resumed with another input or plan", "[WRITE-2]") {
  CHECK_THROWS_AS(troubled(read("in.csv")).write(folder / "out", {.resume = true}), Error);
  CHECK_THROWS_WITH(read("in.csv").write(folder / "out", {.resume = true}),
                    Contains("operators or options have changed"));
  std::ofstream{folder / "in.csv", std::ios::app} << "9000\n";
  CHECK_THROWS_WITH(troubled(read("in.csv")).write(folder / "out", {.resume = true}),
                    Contains("the input has changed"));
  CHECK_THAT(warnings_during([&] { CHECK(read("in.csv").write(folder / "out") == 9001); }),
             Contains("starts afresh"));
  folder.write("foreign/a.csv", "id\n1\n");
  CHECK_THROWS_AS(read("in.csv").write(folder / "foreign", {.resume = true}), AlreadyExists);
}

TEST_CASE_METHOD(ResumeFixture, "a column that widens after a resume is written again from the start",
                 "[WRITE-2]") {
  std::string file = "id,value\n";
  for (int row = 0; row < 9000; ++row) file += fmt::format("{},1.50\n", row);
  folder.write("late.csv", file + "9000,high\n");
  CHECK_THROWS_AS(troubled(read("late.csv")).write(folder / "out", {.resume = true}), Error);
  remove(folder / "trouble");
  CHECK(troubled(read("late.csv")).write(folder / "out", {.resume = true}) == 9001);
  CHECK(json_of(Dataset::read(runtime, {folder / "out"}).select({"value"}).distinct()) ==
        "{\"value\":\"1.50\"}\n{\"value\":\"high\"}\n");
}

TEST_CASE_METHOD(DataFixture, "a write by partition makes a file for each, and reads back with its types") {
  std::string rows;
  for (int row = 0; row < 600; ++row) {
    constexpr std::array cities{R"("")", R"("../a/b=c %41")", R"("__HIVE_DEFAULT_PARTITION__")", "null"};
    rows += fmt::format("{{\"id\":{},\"year\":{},\"city\":{}}}\n", row, 2024 + row % 3, cities.at(row % 4));
  }
  const Dataset input = Dataset::read(runtime, {folder.write("in.jsonl", rows)}, {.block_bytes = 500});
  CHECK(input.write(folder / "out", {.partition_by = {"year", "city"}}) == 600);
  CHECK(list_files({folder / "out/*/*/*.parquet"}).size() == 12);
  CHECK(exists(folder / "out/year=2025/city=__HIVE_DEFAULT_PARTITION__"));
  const Dataset back = Dataset::read(runtime, {folder / "out"});
  CHECK((json_of(back.sort({{"id"}})) == rows));
  CHECK_THAT(back.filter(parse_expression("year = 2025")).explain(), Catch::StartsWith("read(4 files)"));
  folder.write("other.csv", "year\n2025.5\n");
  create_directory(folder / "run=1");
  rename(folder / "out", folder / "run=1/out");
  CHECK(Dataset::read(runtime, {folder / "run=1/out", folder / "other.csv"}).schema()->ToString() ==
        "year: double\nid: int64\ncity: string");
  CHECK(input.limit(0).write(folder / "empty", {.partition_by = {"year"}}) == 0);
  CHECK(Dataset::read(runtime, {folder / "empty"}).schema()->num_fields() == 3);
  CHECK_THROWS_WITH(input.write(folder / "a.csv", {.partition_by = {"year"}}), Contains("makes a folder"));
  CHECK_THROWS_WITH(input.write(folder / "b", {.partition_by = {"month"}}), Contains("no column \"month\""));
}

}  // namespace

void register_write_tests(Registry& code) {
  add_function<pass_unless_troubled>(code, "pass_unless_troubled");
}

}  // namespace troupe::datasets
