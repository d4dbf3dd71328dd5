// No value changes without a word.

#include <troupe/datasets/text.hpp>

#include "datasets/rows.hpp"
#include "formats/render.hpp"
#include "formats/type_names.hpp"
#include "types.hpp"

#include <arrow/array/builder_base.h>
#include <arrow/compute/cast.h>
#include <arrow/io/file.h>
#include <arrow/ipc/writer.h>
#include <arrow/json/from_string.h>
#include <arrow/table.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/writer.h>
#include <nlohmann/json.hpp>

#include <random>

namespace troupe::datasets {
namespace {

struct ValuesFixture : DataFixture {
  /// One column x, with a row for each line.
  void save_parquet(const std::string& name, const std::string& lines, const std::string& type) {
    Dataset::read(runtime, {folder.write("cells.csv", "x\n" + lines)}, {.types = {{"x", type}}})
        .write(folder / name);
  }
  Dataset read(const std::string& name, const ReadOptions& options = {}) {
    return Dataset::read(runtime, {folder / name}, options).settle();
  }
  std::string warnings_of(const std::string& name, const ReadOptions& options = {}) {
    return warnings_during(
        [&] { std::ignore = Dataset::read(runtime, {folder / name}, options).to_table(); });
  }
};

TEST_CASE_METHOD(ValuesFixture, "one instant is one value in every format, whichever file comes first") {
  const std::string json = GENERATE("in/a.jsonl", "in/z.jsonl");
  folder.write(json, R"({"x":"2025-01-01 00:00:07"})");
  folder.write("in/b.csv", "x\n2025-01-01 00:00:07\n");
  CHECK(read("in").schema()->ToString() == "x: timestamp[us]");
  save_parquet("in/c.parquet", "2025-01-01T00:00:07", "timestamp[ms]");
  CHECK(json_of(read("in").distinct()) == "{\"x\":\"2025-01-01T00:00:07\"}\n");
  CHECK(warnings_of("in").empty());
}

TEST_CASE_METHOD(ValuesFixture, "instants in different zones and units share a type, and sort by time") {
  save_parquet("in/a.parquet", "2025-06-01T09:30:01Z", "timestamp[ms, tz=+00:00]");
  save_parquet("in/b.parquet", "2025-06-01T09:30:00.5Z", "timestamp[us, tz=Europe/Oslo]");
  folder.write("in/c.csv", "x\n2025-06-01 11:30:00 +02:00\n2025-06-01 09:30:00.000000001 UTC\n");
  CHECK(read("in").schema()->ToString() == "x: timestamp[ns, tz=UTC]");
  CHECK(json_of(read("in").sort({{"x"}})) == R"({"x":"2025-06-01T09:30:00Z"}
{"x":"2025-06-01T09:30:00.000000001Z"}
{"x":"2025-06-01T09:30:00.5Z"}
{"x":"2025-06-01T09:30:01Z"}
)");
}

TEST_CASE_METHOD(ValuesFixture, "an instant in a text does not take the zone of another file") {
  save_parquet("in/a.parquet", "2025-03-01T23:30:00Z", "timestamp[us, tz=+09:00]");
  folder.write(GENERATE("in/0.csv", "in/b.csv"), "x\n2025-03-01T23:30:00Z\n");
  CHECK(read("in").schema()->ToString() == "x: timestamp[us, tz=UTC]");
}

TEST_CASE_METHOD(ValuesFixture, "a date is compared with a time in the zone of its column") {
  save_parquet("a.parquet", "2025-03-01T23:30:00Z", "timestamp[us, tz=+01:00]");
  const char* condition = GENERATE("date(x) = '2025-03-02'", "x >= '2025-03-02'", "x >= date(x)",
                                   "'2025-03-02 00:30:00' = x", "x = '2025-03-01T23:30:00Z'");
  CAPTURE(condition);
  CHECK(read("a.parquet").filter(parse_expression(condition)).count() == 1);
}

TEST_CASE_METHOD(ValuesFixture, "a written column that is computed from mixed JSON values sees text") {
  read(folder.write("in.jsonl", "{\"v\":1}\n{\"v\":\"all\"}\n"))
      .with_column("v", parse_expression("upper(v)"))
      .write(folder / "out.jsonl");
  CHECK(json_of(read("out.jsonl")) == "{\"v\":\"1\"}\n{\"v\":\"ALL\"}\n");
}

TEST_CASE_METHOD(ValuesFixture, "decimals and other numbers share a type that keeps their values") {
  save_parquet("in/b.parquet", "12345678901234567890.50", "decimal(22,2)");
  folder.write("in/a.csv", "x\n1.5\n");
  folder.write("in/c.jsonl", R"({"x":0.125})");
  save_parquet("in/d.parquet", "-9223372036854775807", "int64");
  CHECK(json_of(read("in")) ==
        "{\"x\":1.500}\n{\"x\":12345678901234567890.500}\n{\"x\":0.125}\n{\"x\":-9223372036854775807.000}\n");
  save_parquet("small/a.parquet", "1.10", "decimal(5,2)");
  save_parquet("small/b.parquet", "1.1", "float64");
  CHECK(json_of(read("small").distinct()) == "{\"x\":1.1}\n");
  save_parquet("whole/a.parquet", "18446744073709551615", "uint64");
  save_parquet("whole/b.parquet", "-1", "int8");
  CHECK(json_of(read("whole")) == "{\"x\":18446744073709551615}\n{\"x\":-1}\n");
  save_parquet("single/a.parquet", "0.5", "float32");
  folder.write("single/b.csv", "x\n0.123456789\n");
  CHECK(json_of(read("single")) == "{\"x\":0.5}\n{\"x\":0.123456789}\n");
}

TEST_CASE_METHOD(ValuesFixture, "structs that differ by a field or by a width share a type") {
  const auto save = [&](const std::string& name, const std::string& row, const Type& type) {
    const auto plain = Dataset::read(runtime, {folder.write("row.jsonl", row)}).to_table();
    const auto column = arrow::compute::Cast(plain->column(0), type)->chunked_array();
    Dataset::from_table(runtime, *arrow::Table::Make(arrow::schema({{"x", type}}), {column}))
        .write(folder / name);
  };
  save("in/a.parquet", R"({"x":{"tags":["a"]}})", arrow::struct_({{"tags", arrow::list(arrow::utf8())}}));
  save("in/b.arrow", R"({"x":{"n":1,"tags":["b"]}})",
       arrow::struct_({{"n", arrow::int32()}, {"tags", arrow::large_list(arrow::large_utf8())}}));
  CHECK(json_of(read("in")) == R"({"x":{"tags":["a"],"n":null}}
{"x":{"tags":["b"],"n":1}}
)");
  CHECK(warnings_of("in").empty());
}

TEST_CASE_METHOD(ValuesFixture, "falling back to text names the column, both files and the option") {
  const auto [first, second] = GENERATE(std::pair{"in/a", "in/b"}, std::pair{"in/b", "in/a"});
  const std::string typed = std::string{first} + GENERATE(".csv", ".parquet");
  const std::string other = std::string{second} + GENERATE(".csv", ".parquet", ".jsonl");
  CAPTURE(typed, other);
  save_parquet(typed, "1\n2", "int64");
  save_parquet(other, "one\ntwo", "string");
  CHECK_THAT(warnings_of("in"),
             Contains("\"x\"") && Contains(typed) && Contains(other) && Contains("--type x="));
  CHECK(warnings_of("in", {.types = {{"x", "string"}}}).empty());
}

TEST_CASE_METHOD(ValuesFixture, "a column that is text or rounded because of a few cells says which") {
  const auto warned = [&](const std::string& file) { return warnings_of(folder.write("a.csv", file)); };
  CHECK_THAT(warned("v\n1\nn/a\n"), Contains("\"v\"") && Contains("--null \"n/a\""));
  CHECK_THAT(warned("year,v\n2024,1\n2025,2\nTotal,3\n"), Contains("\"year\"") && Contains("\"Total\""));
  CHECK_THAT(warned("v\n$1234.5\n7\n$2\n$3\n"), Contains("would not keep \"$1234.5\""));
  for (const std::string amount : {"$9.00", "9.00 €", "9%"})
    CHECK_THAT(warned(fmt::format("v\n{0}\n{0}\n", amount)), Contains("would not keep \"" + amount + '"'));
  CHECK(warnings_of("a.csv", {.types = {{"v", "string"}}}).empty());
  CHECK(warned("v\nfree\n$2\nask us\n").empty());
  CHECK_THAT(warned("day\n03/04/2025\n"), Contains("--date-order"));
  CHECK_THAT(warned("v\n0.12345678901234567890123\n"), Contains("rounds \"0.1234"));
  CHECK_THAT(warned("v\n9007199254740993\n1.5\n"), Contains("would not keep \"9007199254740993\""));
  CHECK_THAT(warned("v\n0.12345678901234567\n"), Contains("rounds"));
  CHECK(warned("name,zip,v\nAl,00123,1.000000000000000056e-01\n7,12345,0.30000000000000004\nBo,54321,1\n")
            .empty());
  const Dataset both =
      read(folder.write("n.csv", "x\n1\n")).union_with(read(folder.write("t.csv", "x\nabc\n")));
  CHECK_THAT(warnings_during([&] { std::ignore = both.count(); }), Contains("\"x\" becomes text"));
}

TEST_CASE_METHOD(ValuesFixture, "words for no value hold in every format") {
  folder.write("in/a.csv", "x\nN/A\n3\n");
  folder.write("in/b.jsonl", "{\"x\":1.5}\n{\"x\":\"N/A\"}\n");
  CHECK(json_of(read("in", {.dialect = {.nulls = {"N/A"}}})) ==
        "{\"x\":null}\n{\"x\":3.0}\n{\"x\":1.5}\n{\"x\":null}\n");
  save_parquet("c.parquet", "N/A\n4", "string");
  CHECK(json_of(read("c.parquet", {.types = {{"x", "int8"}}, .dialect = {.nulls = {"N/A"}}})) ==
        "{\"x\":null}\n{\"x\":4}\n");
}

TEST_CASE_METHOD(ValuesFixture, "JSON values that fit no one type come back as they went in") {
  const std::string rows = R"({"a":{"city":"Oslo"},"b":NaN,"c":123456789012345678901,"d":{},"e":{"k":null}}
{"a":{"days":1},"b":-Infinity,"c":1,"d":{},"e":{}}
{"a":{"days":"all"},"b":1.5,"c":0.12345678901234567890123,"d":null,"e":{"k":2}}
)";
  const ReadOptions options{.block_bytes = GENERATE(16U, 4096U)};
  folder.write("in.jsonl", rows);
  CHECK_THAT(warnings_of("in.jsonl", {.block_bytes = options.block_bytes, .keep_json = true}),
             Contains("kept as JSON"));
  for (const char* middle : {"m.parquet", "m.arrow", "m.jsonl", "parts"}) {
    Dataset::read(runtime, {folder / "in.jsonl"}, options).write(folder / middle);
    const std::string back = folder / (std::string{middle} + ".back.jsonl");
    read(middle).write(back);
    CHECK(read_text(back, 1000) == rows);
  }
  CHECK_THAT(warnings_of(folder.write("twice.jsonl", R"({"a":1,"a":2})")), Contains("\"a\" twice"));
  CHECK_THROWS_WITH(show("half.jsonl", R"({"a":"\udc00"})"), Contains("broken"));
}

TEST_CASE_METHOD(ValuesFixture, "a key that is null here and missing there is not called a mix of types") {
  const std::string one = "{\"c\":{\"x\":1}}\n";
  const std::string other = "{\"c\":{\"y\":null}}\n";
  const ReadOptions options{.block_bytes = GENERATE(16U, 4096U), .keep_json = true};
  const bool swapped = GENERATE(false, true);
  CAPTURE(options.block_bytes, swapped);
  const std::string first = swapped ? other : one;
  const std::string second = swapped ? one : other;
  folder.write("in.jsonl", first + second + first + second);
  folder.write("apart/a.jsonl", first);
  folder.write("apart/b.jsonl", second);
  for (const char* name : {"in.jsonl", "apart"}) {
    CAPTURE(name);
    CHECK_THAT(warnings_of(name, options), Contains("null in some objects and missing from others") &&
                                               !Contains("no one type") && !Contains("as text"));
    CHECK(warnings_of(name, {.block_bytes = options.block_bytes}).empty());
  }
  read("in.jsonl").write(folder / "in.parquet");
  CHECK_THAT(warnings_of("in.parquet"), Contains("of the type json") && !Contains("no one type"));
  folder.write("mixed.jsonl", one + "{\"c\":{\"x\":\"all\"}}\n");
  CHECK_THAT(warnings_of("mixed.jsonl", options), Contains("\"c\"") && !Contains("missing"));
}

TEST_CASE_METHOD(ValuesFixture,
                 "a program gets plain strings for mixed JSON values, unless it asks for JSON") {
  folder.write("in.jsonl", "{\"x\":1,\"o\":[{\"a\":1}]}\n{\"x\":\"all\",\"o\":[{\"a\":\"2\"},{}]}\n");
  read("in.jsonl").write(folder / "in.parquet");
  const ReadOptions options{.block_bytes = GENERATE(16U, 4096U)};
  for (const char* name : {"in.jsonl", "in.parquet"}) {
    CAPTURE(name);
    const Dataset rows = read(name, options);
    CHECK(rows.schema()->field(0)->type()->Equals(arrow::utf8()));
    CHECK(json_of(rows) == R"({"x":"1","o":[{"a":"1"}]}
{"x":"all","o":[{"a":"2"},{"a":null}]}
)");
    CHECK(rows.filter(parse_expression("x = 'all'")).count() == 1);
    CHECK_THAT(warnings_of(name, options), Contains("\"x\"") && Contains("\"o\"") && Contains("as text"));
  }
  folder.write("numbers.jsonl",
               "{\"x\":0.12345678901234567890123,\"o\":{\"k\":null}}\n{\"o\":{}}\n{\"o\":{\"k\":2}}\n");
  CHECK(read("numbers.jsonl", options).schema()->ToString() == "x: double\no: struct<k: int64>");
  CHECK_THAT(warnings_of("numbers.jsonl", options), Contains("rounds \"0.1234"));
}

TEST_CASE_METHOD(ValuesFixture,
                 "CSV keeps line ends within quotes, and skips a space only if the header has it") {
  CHECK(show("a.csv", "id,note\r\n1,\"two\r\nlines\"\r\n") == "{\"id\":1,\"note\":\"two\\r\\nlines\"}\n");
  const std::string spaced = "id, note\n1, \"a,\n b\"\n2,  c\n";
  for (const std::uint64_t bytes : {16, 4096})
    CHECK(show("a.csv", spaced, {.block_bytes = bytes}) ==
          "{\"id\":1,\"note\":\"a,\\n b\"}\n{\"id\":2,\"note\":\" c\"}\n");
  CHECK_THAT(warnings_of("a.csv"), Contains("--keep-spaces"));
  CHECK(show("a.csv", "id,note\n1, a\n") == "{\"id\":1,\"note\":\" a\"}\n");
  CHECK(show("a.csv", "id, note\n1, a\n", {.dialect = {.keep_spaces = true}}) ==
        "{\"id\":1,\"note\":\" a\"}\n");
  CHECK(show("a.csv", "a,b,c\n5\" nail,\"x\"y,\"\"\"\"\n") == R"({"a":"5\" nail","b":"xy","c":"\""})"
                                                              "\n");
}

TEST_CASE_METHOD(ValuesFixture, "an index that pandas keeps in metadata alone is a column") {
  const auto table =
      Dataset::range(runtime, 3)
          .to_table()
          ->ReplaceSchemaMetadata(arrow::key_value_metadata(
              {"pandas"},
              {R"({"index_columns":[{"kind":"range","name":"ticket","start":101,"stop":107,"step":2}]})"}));
  must(parquet::arrow::WriteTable(*table, arrow::default_memory_pool(),
                                  must(arrow::io::FileOutputStream::Open(folder / "a.parquet")), 1,
                                  parquet::default_writer_properties(),
                                  parquet::ArrowWriterProperties::Builder{}.store_schema()->build()));
  CHECK(numbers_of(read("a.parquet", {.columns = {"ticket"}, .block_bytes = 16}).batches(), "ticket") ==
        Numbers{101, 103, 105});
  CHECK(json_of(read("a.parquet").filter(parse_expression("id = 2"))) == "{\"id\":2,\"ticket\":105}\n");
}

TEST_CASE_METHOD(ValuesFixture, "Arrow files and streams are read, with views, and a cut one is refused") {
  const Batch views =
      batch_of({"x"}, {must(arrow::compute::Cast(*to_text(column_of({1, 2})), arrow::utf8_view()))}, 2);
  const auto writer = must(arrow::ipc::MakeStreamWriter(
      must(arrow::io::FileOutputStream::Open(folder / "nameless")), views->schema()));
  must(writer->WriteRecordBatch(*views));
  must(writer->Close());
  CHECK(json_of(read("nameless").sort({{"x", true}})) == "{\"x\":\"2\"}\n{\"x\":\"1\"}\n");
  for (const char* name : {"a.feather", "a.arrows", "a.arrow.zst"}) {
    Dataset::range(runtime, 3000, 100).write(folder / name);
    CHECK(numbers_of(read(name, {.block_bytes = 2000}).batches()) == integers_below(3000));
    resize_file(folder / name, file_size(folder / name) / 2 + 1);
    CHECK_THROWS_WITH(read(name).count(), Contains(name));
  }
}

TEST_CASE_METHOD(ValuesFixture,
                 "times in JSON alone stay text, with a warning once they are spelled in two ways") {
  folder.write("in/a.jsonl", "{\"x\":\"2025-01-01T10:00:00Z\"}\n{\"x\":\"2026-11-11T11:11:11Z\"}\n");
  CHECK(warnings_of("in").empty());
  folder.write("in/b.jsonl", R"({"x":"2025-01-01T11:00:00+01:00"})");
  CHECK_THAT(warnings_of("in"), Contains("b.jsonl") && Contains("--type x=timestamptz"));
  CHECK(read("in", {.types = {{"x", "timestamptz"}}}).distinct().count() == 2);
  folder.write("gaps.jsonl", "{\"x\":\"\"}\n{\"x\":\"2025-01-01\"}\n{\"x\":\"2025-01-01 00:00:00\"}\n");
  CHECK_THAT(warnings_of("gaps.jsonl"), Contains("spelled in two ways"));
  folder.write("log.jsonl", "{\"x\":\"2025-01-01 10:00 up\"}\n{\"x\":\"2025-01-01 11:00 down\"}\n");
  CHECK(warnings_of("log.jsonl").empty());
  CHECK(show("c.jsonl", R"({"a":{"x":1},"b":[],"c":""})", {.dialect = {.nulls = {""}}}) ==
        "{\"a\":{\"x\":1},\"b\":[],\"c\":null}\n");
}

TEST_CASE_METHOD(ValuesFixture, "times that Arrow would wrap round or misspell are kept or refused") {
  const auto table = read(folder.write("in.csv", "x\n9999-12-31 00:00:00\n")).to_table();
  must(parquet::arrow::WriteTable(
      *table, arrow::default_memory_pool(), must(arrow::io::FileOutputStream::Open(folder / "spark.parquet")),
      1, parquet::default_writer_properties(),
      parquet::ArrowWriterProperties::Builder{}.enable_deprecated_int96_timestamps()->build()));
  CHECK_THAT(warnings_of("spark.parquet"), Contains("--type x="));
  CHECK(json_of(read("spark.parquet")) == "{\"x\":\"9999-12-31T00:00:00\"}\n");
  CHECK(read("spark.parquet", {.types = {{"x", "timestamp"}}}).to_table()->Equals(*table));
  CHECK_THROWS_WITH(to_text(must(column_of({INT64_MAX})->View(type_named("timestamp")))),
                    Contains("cannot be spelled"));
}

TEST_CASE_METHOD(ValuesFixture, "unions, list views and runs are written as their values") {
  const auto column = [](const Type& type, const char* json) {
    return must(arrow::json::ArrayFromJSONString(type, json));
  };
  const arrow::FieldVector kinds{arrow::field("n", arrow::int64()), arrow::field("s", arrow::utf8())};
  const Column runs = must(arrow::RunEndEncodedArray::Make(3, column(arrow::int32(), "[2,3]"),
                                                           column(arrow::utf8(), R"(["a",null])")));
  const Batch batch = batch_of({"dense", "sparse", "view", "runs"},
                               {column(arrow::dense_union(kinds), R"([[0,9],[1,"x"],[0,1]])"),
                                column(arrow::sparse_union(kinds), R"([[0,9],[0,null],[1,"y"]])"),
                                column(arrow::list_view(arrow::int64()), "[[9],[1,2],null]"), runs},
                               3);
  const auto writer = must(arrow::ipc::MakeFileWriter(
      must(arrow::io::FileOutputStream::Open(folder / "in.arrow")), batch->schema()));
  must(writer->WriteRecordBatch(*batch));
  must(writer->Close());
  const std::string rows = R"({"dense":"x","sparse":null,"view":[1,2],"runs":"a"}
{"dense":1,"sparse":"y","view":null,"runs":null}
)";
  CHECK(to_json_lines(batch->Slice(1)) == rows);
  read("in.arrow").write(folder / "out.jsonl");
  CHECK_THAT(read_text(folder / "out.jsonl", 1000), Catch::EndsWith(rows));
  read("in.arrow").write(folder / "out.csv");
  CHECK_THAT(read_text(folder / "out.csv", 1000), Catch::StartsWith("dense,sparse,view,runs\n9,9,[9],a\n"));
}

TEST_CASE_METHOD(ValuesFixture, "a table of many short columns goes through Parquet") {
  std::string file;
  for (int row = 0; row < 4; ++row) {
    for (int column = 0; column < 4200; ++column)
      file += fmt::format("{}{}{}", row == 0 ? "c" : "", row + column, column < 4199 ? ',' : '\n');
  }
  read(folder.write("in.csv", file), {.block_bytes = 16}).write(folder / "a.parquet");
  read("a.parquet", {.block_bytes = 400'000}).write(folder / "out.csv");
  CHECK((read_text(folder / "out.csv", 1 << 20) == file));
}

TEST_CASE_METHOD(ValuesFixture, "a missing key stays missing among files that were converted apart") {
  const std::vector<std::string> rows{"{\"o\":{\"a\":1}}\n", "{\"o\":{\"a\":1,\"b\":2,\"c\":null}}\n"};
  for (const std::size_t i : {0, 1})
    read(folder.write("row.jsonl", rows[i])).write(folder / fmt::format("in/{}.parquet", i));
  CHECK(json_of(read("in", {.keep_json = true})) == rows[0] + rows[1]);
}

TEST_CASE_METHOD(ValuesFixture, "a date is no instant, so it does not take another file's zone") {
  folder.write("in/a.csv", "x\n2025-01-01\n");
  folder.write("in/b.csv", "x\n2025-01-01 10:00:00Z\n");
  CHECK_THAT(warnings_of("in"), Contains("is read as text"));
}

nlohmann::json random_json(std::mt19937& random, int depth) {
  const std::vector<nlohmann::json> plain{nullptr, true,   0,  -7,  INT64_MIN, UINT64_MAX,   0.1,
                                          -1e300,  5e-324, "", "1", "null",    "2025-01-01", "é\"\\\n\x01"};
  const auto kind = random() % (depth == 0 ? 1 : 4);
  if (kind == 0) return plain[random() % plain.size()];
  nlohmann::json value = kind == 1 ? nlohmann::json::array() : nlohmann::json::object();
  for (auto count = random() % 3; count > 0; --count) {
    nlohmann::json& item =
        kind == 1 ? value.emplace_back() : value[std::string(1, static_cast<char>('a' + random() % 3))];
    item = random_json(random, depth - 1);
  }
  return value;
}

TEST_CASE_METHOD(ValuesFixture, "any JSON rows survive Parquet and Arrow") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random{seed};
    std::vector<nlohmann::json> rows(1 + seed % 4);
    std::string lines;
    for (nlohmann::json& row : rows) {
      for (const char* key : {"p", "q", "r", "s"}) row[key] = random_json(random, 3);
      lines += row.dump();
      lines += '\n';
    }
    CAPTURE(seed, lines);
    const std::filesystem::path place = folder / std::to_string(seed);
    warnings_during([&] {
      Dataset::read(runtime, {folder.write("in.jsonl", lines)}, {.block_bytes = seed % 2 == 0 ? 16U : 4096U})
          .write(place / "a.parquet");
    });
    Dataset::read(runtime, {place / "a.parquet"}).write(place / "b.arrow");
    std::istringstream back{json_of(Dataset::read(runtime, {place / "b.arrow"}, {.keep_json = true}))};
    for (const nlohmann::json& row : rows) {
      std::string line;
      std::getline(back, line);
      CHECK(nlohmann::json::parse(line) == row);
    }
  }
}

/// Any bits, cut down to what the type can hold.
Column random_column(std::mt19937_64& random, const Type& type, std::int64_t rows) {
  const std::vector<std::string> scraps{"",    " ",   "\"", ",",  ";",   "\r\n", "\r", "=1",
                                        "007", "N/A", "é",  "\t", "1,5", "null", "'"};
  const auto builder = must(arrow::MakeBuilder(type));
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto bits = static_cast<std::int64_t>(random());
    const arrow::Type::type id = type->id();
    std::shared_ptr<arrow::Scalar> value;
    if (random() % 5 == 0) {
      value = arrow::MakeNullScalar(type);
    } else if (arrow::is_base_binary_like(id)) {
      value = must(
          arrow::Scalar::Parse(type, scraps[random() % scraps.size()] + scraps[random() % scraps.size()]));
    } else if (id == arrow::Type::DOUBLE) {
      value = arrow::MakeScalar(
          row == 0 ? -INFINITY : (row == 1 ? NAN : (row == 2 ? -0.0 : std::bit_cast<double>(bits))));
    } else if (id == arrow::Type::FLOAT) {
      value = arrow::MakeScalar(std::bit_cast<float>(static_cast<std::int32_t>(bits)));
    } else if (id == arrow::Type::DECIMAL128) {
      value = must(arrow::MakeScalar(type, arrow::Decimal128{bits} * (bits >> (random() % 64))));
    } else if (id == arrow::Type::TIME64 || id == arrow::Type::DATE32) {
      value = must(arrow::MakeScalar(type, std::abs(bits % 100'000)));
    } else {
      value = must(arrow::MakeScalar(
          type, id == arrow::Type::TIMESTAMP ? bits >> 24U : (id == arrow::Type::BOOL ? bits & 1 : bits)));
    }
    must(builder->AppendScalar(*value));
  }
  return must(builder->Finish());
}

TEST_CASE_METHOD(ValuesFixture, "typed columns survive every format, given their types where it has none") {
  const std::vector<std::string> names{"bool",
                                       "int8",
                                       "int64",
                                       "uint64",
                                       "float32",
                                       "float64",
                                       "decimal(38,9)",
                                       "string",
                                       "binary",
                                       "date",
                                       "time",
                                       "timestamp[ns]",
                                       "timestamp[ms, tz=Asia/Tokyo]",
                                       "duration[us]"};
  for (unsigned seed = 0; seed < 6; ++seed) {
    std::mt19937_64 random{seed};
    ReadOptions typed;
    std::vector<Column> columns;
    columns.reserve(names.size());
    for (const std::string& name : names) {
      typed.types["c" + std::to_string(columns.size())] = name;
      columns.push_back(random_column(random, type_named(name), 50));
    }
    std::vector<std::string> headings(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) headings[i] = "c" + std::to_string(i);
    const Batch batch = batch_of(headings, columns, 50);
    const Dataset rows = Dataset::from_table(runtime, *arrow::Table::Make(batch->schema(), columns));
    for (const std::string extension : {".parquet", ".arrow", ".jsonl", ".csv", ".tsv"}) {
      CAPTURE(seed, extension);
      const std::string file = std::to_string(seed) + extension;
      warnings_during([&] { rows.write(folder / file, {.verbatim = true}); });
      const bool has_types = extension == ".parquet" || extension == ".arrow";
      const Batch back = read(file, has_types ? ReadOptions{} : typed).batches().next();
      CHECK(back->schema()->ToString() == batch->schema()->ToString());
      CHECK(to_stored_json_lines(back) == to_stored_json_lines(batch));
    }
  }
}

TEST_CASE_METHOD(ValuesFixture, "CSV warns of what it cannot hold, and lists come back as JSON") {
  const std::string rows = "{\" a\":[1,{\"b\":\"x\"}],\"t\":\"\\u0000\"}\n";
  const Dataset dataset = read(folder.write("in.jsonl", rows));
  CHECK_THAT(warnings_during([&] { dataset.write(folder / "all.csv"); }),
             Contains("column name \" a\"") && Contains("=json") && Contains("zero bytes"));
  dataset.select({" a"}).write(folder / "list.csv");
  CHECK(json_of(read("list.csv", {.types = {{"a", "json"}}})) == "{\"a\":[1,{\"b\":\"x\"}]}\n");
}

}  // namespace
}  // namespace troupe::datasets
