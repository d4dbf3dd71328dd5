#include <troupe/datasets/text.hpp>

#include "datasets/rows.hpp"

#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>
#include <arrow/table.h>
#include <unistd.h>

#include <random>

namespace troupe::datasets {
namespace {

std::string as_utf16(std::u16string_view text) {
  return "\xFF\xFE" + std::string{reinterpret_cast<const char*>(text.data()), 2 * text.size()};
}

TEST_CASE_METHOD(DataFixture, "a table gives the same rows however it was saved") {
  const std::string rows = R"({"code":"00123","name":"Zoë\nB","price":1.5,"day":"2025-03-14"}
{"code":"7","name":"Al","price":1200.0,"day":"2025-04-03"}
)";
  const std::vector<std::string> files{
      "code,name,price,day\n00123,\"Zoë\nB\",1.5,2025-03-14\n7,Al,1200,2025-04-03\n",
      "\xEF\xBB\xBF\"code\",name,price,day\r\n00123,\"Zoë\nB\",1.5,3/14/2025\r\n7,Al,\"1,200.00\",4/3/2025",
      "code;name;price;day\r00123;\"Zo\xEB\nB\";1,5;14.03.2025\r7;Al;1.200,0;03.04.2025\r",
      // NOLINTNEXTLINE(*-missing-comma): one file, on two lines.
      "Sales,,,\n\n code , name,price ,day\n00123,\"Zoë\nB\",1.5,14 Mar 2025\n,,,\n \n7,Al,1200,\"April 3, "
      "2025\"\n",
      as_utf16(u"Sales\r\ncode\tname\tprice\tday\r\n00123\t\"Zoë\nB\"\t1.5\t2025/3/14\r\n7\tAl\t1200\t2025/"
               u"4/3\r\n")};
  for (const std::string& file : files) CHECK(show("table.CSV", file) == rows);
  for (const std::size_t which : {0, 2, 4}) CHECK(show("cut.csv", files[which], {.block_bytes = 16}) == rows);
}

TEST_CASE_METHOD(DataFixture,
                 "what is ambiguous or would be damaged stays text, unless an option settles it") {
  const std::string file = "day;amount;id\n03/04/2025;1,234;9007199254740993\n05/06/2025;2,500;0.5\n";
  CHECK_THAT(show("a.csv", file),
             Contains(R"({"day":"03/04/2025","amount":"1,234","id":"9007199254740993"})"));
  CHECK_THAT(show("a.csv", file, {.dialect = {.decimal = ',', .date_order = DateOrder::MonthFirst}}),
             Contains(R"({"day":"2025-03-04","amount":1.234,)"));
  CHECK_THROWS_WITH(show("a.csv", file, {.types = {{"day", "date"}}}),
                    Contains("03/04/2025") && Contains("--date-order"));
  CHECK(show("b.csv", "1|2\n", {.types = {{"y", "string"}}, .dialect = {.names = {"x", "y"}}}) ==
        "{\"x\":1,\"y\":\"2\"}\n");
  CHECK(show("d.csv", "a;b\n2,5;12.000\n") == "{\"a\":2.5,\"b\":12000}\n");
  CHECK(show("c.jsonl", "{\"id\":123456789012345678901}", {.keep_json = true}) ==
        "{\"id\":123456789012345678901}\n");
}

TEST_CASE_METHOD(DataFixture, "a CSV file is cut between records, whatever its quotes look like") {
  const std::vector<std::string> cells{"a",      "\"b\"",    "\"\"",           "5\" nail",
                                       "\"\n\"", "\",\n,\"", "\"\"\"\n\"\"\"", "\"x\r\n1,\"\"y\"\"\n\""};
  for (unsigned seed = 0; seed < 4; ++seed) {
    CAPTURE(seed);
    std::mt19937 random{seed};
    std::string file = "id,note\n";
    for (int id = 0; id < 200; ++id) file += fmt::format("{},{}\n", id, cells[random() % cells.size()]);
    const std::string rows = show("a.csv", file);
    CHECK(std::ranges::count(rows, '\n') == 200);
    CHECK((show("a.csv", file, {.block_bytes = 50 + 13 * seed}) == rows));
  }
  std::string lines_in_one_cell;
  for (int line = 0; line < 20'000; ++line) lines_in_one_cell += "1,2\n";
  const std::string path = folder.write("b.csv", "id,note\n1,a\n2,\"" + lines_in_one_cell + "\"\n3,b\n");
  CHECK(numbers_of(Dataset::read(runtime, {path}, {.block_bytes = 30'000}).batches()) == Numbers{1, 2, 3});
}

TEST_CASE_METHOD(DataFixture, "a JSON list of objects gives a row for each, whatever its lines") {
  const std::string rows = "{\"a\":\"é],{\",\"b\":[1]}\n{\"a\":\"x\",\"b\":[]}\n";
  const ReadOptions options{.block_bytes = GENERATE(16U, 4096U)};
  CHECK(show("a.json", R"([{"a":"é],{","b":[1]},{"a":"x","b":[]}])", options) == rows);
  CHECK(show("a.jsonl",
             "\xEF\xBB\xBF\r\n[\r\n {\r\n \"a\": \"é],{\", \"b\": [1]\r\n }\r\n,{\"a\":\"x\",\"b\":[]}]\r\n",
             options) == rows);
  CHECK(show("a.json", as_utf16(uR"([{"a":"é],{","b":[1]}, {"a":"x","b":[]}])"), options) == rows);
  CHECK(show("a.json", " [ ]\n", options).empty());

  CHECK_THROWS_WITH(show("a.json", "[{},\n{}\n{}]", options),
                    Contains("a.json, line 3: a comma must follow row 2"));
  CHECK_THROWS_WITH(show("a.json", "[{},\n7]", options),
                    Contains("line 2: row 2 of the JSON list is no object"));
  CHECK_THROWS_WITH(show("a.json", "[{},\n{\"a\":}]", options), Contains("line 2") && Contains("is broken"));
  CHECK_THROWS_WITH(show("a.json", "[{},]", options), Contains("no comma after the last row"));
  CHECK_THROWS_WITH(show("a.json", "[{},\n{}", options), Contains("no closing ]"));
  CHECK_THROWS_WITH(show("a.json", "[{},\n{}] {}", options), Contains("more text after the end"));
  CHECK(show("a.jsonl", "[{}]\n{\"a\":1}", {.skip_bad_rows = true}) == "{\"a\":1}\n");
}

TEST_CASE_METHOD(DataFixture, "addresses and codes that would read as numbers stay text") {
  CHECK(show("a.csv", "ip,gene,sum,big\n192.168.100.101,2310009E13,1.500.000.000,1.5E13\n") ==
        R"({"ip":"192.168.100.101","gene":"2310009E13","sum":1500000000,"big":1.5e+13})"
        "\n");
  CHECK(show("a.csv", "gene,tiny\n1.5,1.5\n12E3,1e-999\n") ==
        "{\"gene\":\"1.5\",\"tiny\":\"1.5\"}\n{\"gene\":\"12E3\",\"tiny\":\"1e-999\"}\n");
}

TEST_CASE_METHOD(DataFixture, "a type that is given is obeyed, in CSV and in JSON") {
  ReadOptions options{.types = {{"id", "int32"},
                                {"ok", "bool"},
                                {"at", "timestamptz"},
                                {"day", "date"},
                                {"sum", "decimal(30,8)"}},
                      .dialect = {.date_order = DateOrder::DayFirst}};
  const std::string row =
      R"({"id":7,"ok":true,"at":"2025-01-02T01:04:05Z","day":"2025-04-03","sum":-0.00000012})"
      "\n";
  CHECK(show("a.csv", "id;ok;at;day;sum\n007;Yes;2025-01-02T03:04:05+02:00;3/4/2025;-0,00000012\n",
             options) == row);
  CHECK(show("a.jsonl",
             R"({"id":"007","ok":1,"at":"2025-01-02T01:04:05Z","day":"3/4/2025","sum":-0.00000012})",
             options) == row);
  CHECK(show("b.csv", "a;b\n2,5;12.000\n", {.types = {{"b", "float64"}}}) == "{\"a\":2.5,\"b\":12000.0}\n");
  CHECK(show("c.csv", "a,b\nNA,x\n1, -\n", {.dialect = {.nulls = {"NA", "-"}}}) ==
        "{\"a\":null,\"b\":\"x\"}\n{\"a\":1,\"b\":null}\n");
  CHECK_THROWS_WITH(show("d.csv", "a\n1.234567\n", {.types = {{"a", "decimal(9,2)"}}}),
                    Contains("\"1.234567\", which is no decimal(9,2)"));
  CHECK_THROWS_WITH(show("d.csv", "a\n1\n", {.types = {{"a", "decimal(99,2)"}}}),
                    Contains("there is no type"));
}

TEST_CASE_METHOD(DataFixture, "an encoding that is given is obeyed") {
  // The second byte of this Shift JIS character is a backslash, and some read ends within one.
  std::string file;
  std::string rows;
  for (int row = 0; row < 2000; ++row) {
    file += "{\"a\":\"\x95\x5C\"}\n";
    rows += "{\"a\":\"表\"}\n";
  }
  CHECK((show("a.jsonl", file, {.block_bytes = 4000, .encoding = "shift_jis"}) == rows));
  CHECK(show("a.csv", "\xC8\xEC\xFF;b\n\xDF;1", {.encoding = "windows-1251"}) == "{\"Имя\":\"Я\",\"b\":1}\n");
  CHECK(show("a.txt", "\xEF\xBB\xBFé", {.encoding = "utf-8"}) == "{\"text\":\"é\"}\n");
  for (const char* broken : {"a\nb\n\xE9t\n", "a\nb\n\xC3"})
    CHECK_THROWS_WITH(show("b.csv", broken, {.encoding = "utf-8"}),
                      Contains("b.csv: line 3 is not in the encoding utf-8"));
  for (const char* unknown : {"klingon", "utf-8//IGNORE"})
    CHECK_THROWS_WITH(show("a.txt", "x", {.encoding = unknown}), Contains("there is no encoding"));
  CHECK_THROWS_WITH(show("a.bin", "xx", {.encoding = "utf-8"}), Contains("no file holds text"));
}

TEST_CASE_METHOD(DataFixture, "Parquet files of differing types widen without damage") {
  const auto save = [&](const std::string& name, const std::string& value, const std::string& type) {
    Dataset::read(runtime, {folder.write("in.csv", "x\n" + value)}, {.types = {{"x", type}}})
        .write(folder / name);
  };
  save("1.parquet", "1152921504606846977", "int64");
  save("2.parquet", "12345678901234567890.12", "decimal(22,2)");
  save("3.parquet", "1.5", "float64");
  const Dataset ids = Dataset::read(runtime, {folder / "[13].parquet"});
  CHECK(ids.schema()->ToString() == "x: string");
  CHECK_THAT(json_of(ids.settle()), Contains("1152921504606846977"));
  CHECK_THAT(json_of(Dataset::read(runtime, {folder / "[23].parquet"})), Contains("12345678901234567890.12"));
}

TEST_CASE_METHOD(DataFixture, "categories that outgrow their codes can be batched and sorted") {
  for (const char* file : {"a", "b"}) {
    std::string names = "name\n";
    for (int i = 100; i < 200; ++i) names += fmt::format("{}{}\n", file, i);
    const auto plain = Dataset::read(runtime, {folder.write("in.csv", names)}).to_table();
    const auto type = arrow::dictionary(arrow::int8(), arrow::utf8());
    const auto coded =
        arrow::compute::Cast(*arrow::compute::DictionaryEncode(plain->column(0)), type)->chunked_array();
    Dataset::from_table(runtime, *arrow::Table::Make(arrow::schema({{"name", type}}), {coded}))
        .write(folder / "in" / (std::string{file} + ".parquet"));
  }
  const Dataset both = Dataset::read(runtime, {folder / "in"});
  CHECK(both.batches({.batch_size = 500}).next()->num_rows() == 200);
  CHECK(json_of(both.sort({{"name", true}}).limit(1)) == "{\"name\":\"b199\"}\n");
}

TEST_CASE_METHOD(DataFixture,
                 "a column that changes type late widens, and is read again for a final schema") {
  std::string file = "id,value\n";
  for (int row = 0; row < 9000; ++row) file += fmt::format("{},1.50\n", row);
  folder.write("in/1.csv", file + "9000,n/a\n");
  folder.write("in/2.jsonl", R"({"id":9001,"value":2,"extra":[1]})");
  const Dataset dataset = Dataset::read(runtime, {folder / "in"}, {.block_bytes = 20'000});
  std::string types;
  for (const Batch& batch : dataset.batches()) types += batch->column(1)->type()->ToString()[0];
  CHECK_THAT(types, Catch::Matches("d+ss"));

  const std::string first = "{\"id\":0,\"value\":\"1.50\",\"extra\":null}\n";
  CHECK(json_of(dataset.settle().limit(1)) == first);
  CHECK(json_of(dataset.materialize().limit(1)) == first);
  CHECK(json_of(dataset.sort({{"id"}}).limit(1)) == first);
  for (const char* name : {"one.parquet", "many"}) {
    CHECK(dataset.write(folder / name) == 9002);
    CHECK(json_of(Dataset::read(runtime, {folder / name}).limit(1)) == first);
  }
}

TEST_CASE_METHOD(DataFixture, "a bad row names its file and line, or is skipped and counted") {
  std::string file = "a,b\n";
  for (int row = 0; row < 20; ++row) file += "1,\"two\nlines\"\n";
  file += "1,2,3\n4,5\n";
  CHECK_THROWS_WITH(show("ragged.csv", file, {.block_bytes = 64}),
                    Contains("ragged.csv, line 42") && Contains("3 fields"));
  CHECK_THROWS_WITH(show("open.csv", "a,b\n1,2\n3,\"4\n5,6\n"),
                    Contains("open.csv, line 3") && Contains("never closed"));
  CHECK_THROWS_WITH(show("broken.jsonl", "{\"a\":1}\n\n{\"a\":\n"), Contains("broken.jsonl, line 3"));
  CHECK_THROWS_WITH(show("cut.parquet", "PAR1 and no more"), Contains("cut.parquet is cut short"));
  const Dataset lenient =
      Dataset::read(runtime, {folder / "ragged.csv", folder / "broken.jsonl"}, {.skip_bad_rows = true});
  CHECK(lenient.count() == 22);
  CHECK(lenient.stats().skipped_rows() == 2);
}

TEST_CASE_METHOD(DataFixture, "nested, decimal and timestamp columns survive being written") {
  const std::string rows = R"({"a":{"b":[1,null],"c":"x\"y"},"price":12.30,"at":"2025-01-02T03:04:05.5Z"})"
                           "\n";
  const auto table = Dataset::read(runtime, {folder.write("in.jsonl", rows)}).to_table();
  const auto cast = [&](int column, const auto& type) {
    return arrow::compute::Cast(table->column(column), type)->chunked_array();
  };
  const auto price = arrow::decimal128(6, 2);
  const auto at = arrow::timestamp(arrow::TimeUnit::MILLI, "UTC");
  const auto typed = arrow::Table::Make(
      arrow::schema({table->field(0), arrow::field("price", price), arrow::field("at", at)}),
      {table->column(0), cast(1, price), cast(2, at)});
  Dataset::from_table(runtime, *typed).write(folder / "out.parquet");
  const Dataset again = Dataset::read(runtime, {folder / "out.parquet"});
  CHECK(again.to_table()->Equals(*typed));
  CHECK(json_of(again) == rows);
  CHECK(json_of(again.select({"at", "a"})) ==
        R"({"at":"2025-01-02T03:04:05.5Z","a":{"b":[1,null],"c":"x\"y"}})"
        "\n");
}

TEST_CASE_METHOD(DataFixture, "every written format reads back, also compressed and in many parts") {
  const Dataset numbers = Dataset::range(runtime, 3000, 1000);
  for (const char* name : {"a.csv.gz", "a.tsv", "a.jsonl.zst", "a.parquet", "a.parquet.gz"}) {
    numbers.write(folder / name);
    CHECK(numbers_of(Dataset::read(runtime, {folder / name}, {.block_bytes = 4000}).batches()) ==
          integers_below(3000));
  }
  CHECK(show("a.txt", "one\r\n\r\ntwo") == "{\"text\":\"one\"}\n{\"text\":\"two\"}\n");
  CHECK(show("a.bin", "\x01\x01\x02\x01") == "{\"token\":257}\n{\"token\":258}\n");
}

TEST_CASE_METHOD(DataFixture, "text that a spreadsheet would run is guarded") {
  const Dataset cells = Dataset::read(runtime, {folder.write("in.csv", "a,b\n=1+1,-2\n")});
  cells.write(folder / "safe.csv");
  cells.write(folder / "plain.csv", {.verbatim = true});
  CHECK(read_text(folder / "safe.csv", 100) == "a,b\n'=1+1,-2\n");
  CHECK(read_text(folder / "plain.csv", 100) == "a,b\n=1+1,-2\n");
}

TEST_CASE_METHOD(DataFixture, "a failed write leaves nothing, and none replaces a file", "[WRITE-1]") {
  folder.write("in/1.csv", "a,b\n1,2\n");
  folder.write("in/2.csv", "a,b\n1,2\n3\n4,5\n");
  const Dataset dataset = Dataset::read(runtime, {folder / "in"});
  for (const char* name : {"out/file.csv", "out/folder"})
    CHECK_THROWS_AS(dataset.write(folder / name), InvalidData);
  CHECK_THROWS_WITH(dataset.write(folder / "out/sheet.XLSX"), Contains("that format cannot be written"));
  CHECK(is_empty(folder / "out"));
  CHECK_THROWS_AS(dataset.write(folder / "in/1.csv"), AlreadyExists);
}

TEST_CASE_METHOD(DataFixture, "a scheme, a column or a node that will not do is named") {
  CHECK_THROWS_WITH(Dataset::read(runtime, {"gs://bucket/rows.parquet"}), Contains("scheme gs://"));
  CHECK_THROWS_WITH(show("a.csv", "a,b\n1,2\n", {.columns = {"c"}}), Contains("a.csv has no column \"c\""));
  // Each process sees its own /proc/self, and only this one has this thread.
  const std::string private_path = fmt::format("/proc/self/task/{}/comm", getpid());
  CHECK_THROWS_WITH(Dataset::read(runtime, {private_path}, {.format = Format::Text}).count(),
                    Contains("node 1") && Contains("cannot see"));
}

TEST_CASE_METHOD(DataFixture, "tokens come from a text column in any format, and from compressed text") {
  const Dataset rows = Dataset::read(runtime, {folder.write("a.csv", "id,body\n1,one\n2,007\n")});
  rows.write(folder / "b.parquet");
  rows.write(folder / "c.jsonl.gz");
  Dataset::read(runtime, {folder.write("d.in", "x\n1\n")}, {.format = Format::Csv})
      .write(folder / "d.csv.zst");
  rename(folder / "d.csv.zst", folder / "d.txt.zst");
  std::string text;
  TokenOptions options{.tokenize = [&](const CallOptions& /*options*/, const Future<Block>& block) {
    text += text_of(block.get());
    return runtime.put(token_block(std::vector{1}));
  }};
  const std::vector<std::string> files{folder / "a.csv", folder / "b.parquet", folder / "c.jsonl.gz",
                                       folder / "d.txt.zst"};
  CHECK_THROWS_WITH(read_tokens(runtime, files, options), Contains("no column \"text\""));
  options.text_column = "body";
  CHECK(read_tokens(runtime, files, options).size() == 4);
  CHECK(text == "one\n007\none\n007\none\n007\nx\n1\n");
}

}  // namespace
}  // namespace troupe::datasets
