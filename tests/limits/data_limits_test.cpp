// Data and plans past the limits in docs/limits.md.

#include <troupe/datasets/datasets.hpp>
#include <troupe/datasets/text.hpp>

#include "cap.hpp"
#include "formats/source.hpp"
#include "protocol/wire.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "token_tasks.hpp"

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>
#include <catch2/catch.hpp>

namespace troupe::testing {
namespace {

using Catch::Contains;

std::string refusal_of_rows(const std::string& file, std::uint64_t mebibytes) {
  // Arrow's own allocator reserves more than the cap at once.
  setenv("ARROW_DEFAULT_MEMORY_POOL", "system", 1);
  const auto read = [&] {
    const datasets::ReadOptions options;
    datasets::FragmentLister fragments{{file}, options};
    while (const auto fragment = fragments.next()) {
      datasets::read_fragment(
          {*fragment, options, nullptr, [](auto&&... /*batch*/) {}, [](auto&& /*warning*/) {}});
    }
  };
  return refusal_of(read, mebibytes);
}

/// Rows of one key each, taken in turn from so many.
std::string rows_with_keys(std::size_t rows, std::size_t keys) {
  std::string text;
  for (std::size_t row = 0; row < rows; ++row) text += "{\"" + std::to_string(row % keys) + "\":1}\n";
  return text;
}

/// A zstd frame of blocks that each repeat one byte 128 Ki times.
std::string zstd_of_one_letter(std::uint64_t bytes) {
  const std::string block{"\x02\x00\x10x", 4};
  return std::string{"\x28\xB5\x2F\xFD\x00\x38", 6} + repeated(block, (bytes >> 17U) - 1) + "\x03" +
         block.substr(1);
}

/// A Parquet file of no rows, whose one column lies within so many groups. Its footer is compact Thrift.
std::string nested_parquet(std::size_t groups) {
  using namespace std::string_literals;
  const std::string group = "\x35\x02\x18\x01g\x15\x02\x00"s;   // Optional, named g, with one child.
  const std::string column = "\x15\x02\x25\x02\x18\x01n\x00"s;  // An int32, optional, named n.
  const std::size_t nodes = groups + 2;
  const std::string count{static_cast<char>(0x80U | (nodes & 0x7FU)),
                          static_cast<char>(0x80U | ((nodes >> 7U) & 0x7FU)),
                          static_cast<char>(nodes >> 14U)};
  const std::string footer =
      "\x15\x02\x19\xFC" + count + repeated(group, groups + 1) + column + "\x16\x00\x19\x0C\x00"s;
  return "PAR1" + footer + detail::wire::encode(static_cast<std::uint32_t>(footer.size())) + "PAR1";
}

}  // namespace

TEST_CASE("a row of data past a limit is refused", "[limits]") {
  ScratchFolder folder;
  CHECK_THAT(refusal_of_rows(folder.write("deep.jsonl", R"({"a":)" + std::string(4 << 20U, '[')), 128),
             Contains("48"));
  CHECK_THAT(refusal_of_rows(folder.write("keys.jsonl", rows_with_keys(70'000, 4097)), 128),
             Contains("keys.jsonl") && Contains("4096 different keys"));
  std::string objects = rows_with_keys(70'000, 4096);
  std::ranges::replace(objects, '\n', ',');
  CHECK_THAT(refusal_of_rows(folder.write("sparse.jsonl", R"({"a":[)" + objects + "{}]}"), 128),
             Contains("sparse.jsonl") && Contains("268435456"));
  CHECK_THAT(refusal_of_rows(folder.write("wide.csv", repeated("a,", 1'000'000) + "a\n"), 64),
             Contains("wide.csv") && Contains("100000 columns"));
  CHECK(refusal_of_rows(folder.write("nested.parquet", nested_parquet(256)), 64) == "it was accepted");
  for (const std::size_t levels : {257, 500'000}) {
    CHECK_THAT(refusal_of_rows(folder.write("deep.parquet", nested_parquet(levels)), 64),
               Contains("256 levels"));
  }

  const std::filesystem::path endless = folder.write("long.txt", std::string(1 << 20U, 'x'));
  CHECK_THAT(refusal_of_rows(stretched(endless, std::uint64_t{8} << 30U), 512), Contains("64 MiB"));
}

TEST_CASE("rows whose keys differ too much for one block come in several", "[limits]") {
  ScratchFolder folder;
  const datasets::ReadOptions options{.columns = {"7"}};
  datasets::FragmentLister fragments{{folder.write("sparse.jsonl", rows_with_keys(70'000, 4096))}, options};
  std::int64_t rows = 0;
  std::int64_t sevens = 0;
  const auto count = [&](const datasets::Batch& batch, std::uint64_t /*skipped*/) {
    rows += batch->num_rows();
    for (const auto& column : batch->columns()) sevens += column->length() - column->null_count();
  };
  while (const auto fragment = fragments.next())
    datasets::read_fragment({*fragment, options, nullptr, count, [](auto&& /*warning*/) {}});
  CHECK(rows == 70'000);
  CHECK(sevens == 18);
}

TEST_CASE("a header within the limits is worked out in one pass", "[limits]") {
  ScratchFolder folder;
  const auto names_in = [&](const std::string& text) {
    const datasets::FileFragment file{folder.write("head.csv", text), datasets::Format::Csv};
    std::vector<std::string> names;
    REQUIRE(refusal_of([&] { names = csv_layout(file, {}).names; }, 128) == "it was accepted");
    return names;
  };
  CHECK(names_in(repeated("a,", 99'999) + "a\n").back() == "a_100000");
  CHECK(names_in("a,\"" + std::string(4 << 20U, '"') + "\"\n").back().size() == 2 << 20U);
  CHECK(names_in("id\tlist\n1\t" + repeated("0,", 200'000) + "0\n").back() == "list");
  CHECK(names_in(std::string(200'000, '\n') + "late\n1\n").back() == "late");
}

TEST_CASE("a header that lies too far into its file is refused", "[limits]") {
  ScratchFolder folder;
  const datasets::FileFragment file{
      folder.write("far.csv", repeated(std::string(99, '#') + "\n", 50'000) + "a\n1\n"),
      datasets::Format::Csv};
  CHECK_THAT(refusal_of([&] { std::ignore = csv_layout(file, {.skip_lines = 50'000}); }), Contains("4 MiB"));
}

TEST_CASE("a file is refused for what it unpacks to, or cannot be divided into", "[limits]") {
  ScratchFolder folder;
  const std::string bomb = zstd_of_one_letter(std::uint64_t{64} << 30U);
  CHECK_THAT(refusal_of_rows(folder.write("bomb.parquet.zst", bomb), 32), Contains("1 GiB"));
  CHECK_THAT(refusal_of_rows(folder.write("bomb.txt.zst", bomb), 512), Contains("64 MiB"));
  Runtime runtime = start_cluster();
  const datasets::FileFragment tokens{folder.write("bomb.bin.zst", bomb), datasets::Format::Tokens};
  CHECK_THAT(refusal_of([&] { std::ignore = datasets::decode_part(runtime, tokens, {}); }),
             Contains("4 GiB"));

  const datasets::InputFile wide{stretched(folder.write("wide.txt", "\xFF\xFE"), std::uint64_t{8} << 30U)};
  CHECK_THAT(refusal_of([&] { std::ignore = split_text(wide, 1 << 20U); }), Contains("4 GiB"));
}

TEST_CASE("a plan's counts past their limits are refused", "[limits]") {
  using datasets::Dataset;
  ScratchFolder folder;
  const std::string file = folder.write("a.txt", "a");
  const Runtime runtime = start_cluster();
  const Dataset rows = Dataset::range(runtime, 10);
  CHECK_THAT(refusal_of([&] { std::ignore = rows.repartition(1'000'001); }), Contains("1000000"));
  CHECK_THAT(refusal_of([&] { std::ignore = Dataset::range(runtime, 1, (1 << 27) + 1); }),
             Contains("134217728"));
  CHECK_THAT(refusal_of([&] { std::ignore = rows.batches({.prefetch = 1025}); }), Contains("1024"));
  CHECK_THAT(refusal_of([&] { const datasets::Split split{rows, {.consumers = 100'001}}; }),
             Contains("100000"));
  CHECK_THAT(
      refusal_of([&] { std::ignore = Dataset::read(runtime, {file}, {.block_bytes = (1U << 30U) + 1}); }),
      Contains("1 GiB"));
}

}  // namespace troupe::testing
