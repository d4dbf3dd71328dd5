#include <troupe/datasets/text.hpp>

#include "support/scratch_folder.hpp"

#include <sys/stat.h>
#include <catch2/catch.hpp>

#include <random>

namespace troupe::datasets {
namespace {

using namespace std::string_literals;
using Catch::Contains;

std::string text_in(const std::string& bytes) {
  testing::ScratchFolder folder;
  return read_text(folder.write("a.txt", bytes), 1000);
}

template <class Unit>
std::string units_as_bytes(std::basic_string_view<Unit> text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (std::size_t i = 0; i < sizeof unit; ++i)
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof unit - 1 - i : i));
  }
  return bytes;
}

TEST_CASE("text is the same however its file was saved") {
  const std::string clean = "café €5\nsecond 😀\n";
  CHECK(text_in(clean) == clean);
  CHECK(text_in("\xEF\xBB\xBF" + clean) == clean);
  CHECK(text_in("café €5\r\nsecond 😀\r\n") == clean);
  CHECK(text_in("café €5\rsecond 😀\r") == clean);
  CHECK(text_in("caf\xE9 \x80"
                "5\n") == "café €5\n");
  for (const bool big_endian : {false, true}) {
    CHECK(text_in(units_as_bytes<char16_t>(u"\uFEFFcafé €5\r\nsecond 😀\r\n", big_endian)) == clean);
    CHECK(text_in(units_as_bytes<char16_t>(u"café €5\nsecond 😀\n", big_endian)) == clean);
    CHECK(text_in(units_as_bytes<char32_t>(U"\uFEFFcafé €5\nsecond 😀\n", big_endian)) == clean);
  }
}

TEST_CASE("a file that is not text is named, with what it is") {
  CHECK_THROWS_WITH(text_in("\x1F\x8B\x08"), Contains("a.txt is compressed with gzip"));
  CHECK_THROWS_WITH(text_in("some words, then \0\0"s), Contains("a.txt is not text"));
  CHECK_THROWS_WITH(text_in("\xFF\xFEx\0y"s), Contains("a.txt is not valid UTF-16 at byte 4"));
  CHECK_THROWS_AS(text_in(std::string(1001, 'x')), LimitExceeded);
}

TEST_CASE("a file read in ranges gives its whole text, cut only before white space") {
  const unsigned seed = GENERATE(range(0U, 20U));
  CAPTURE(seed);
  std::mt19937 random{seed};
  const std::vector<std::string> parts{"a", "word", " ", "\r\n", "\n", "é", "。", "\u3000", "\u00A0", "😀"};
  std::string bytes = "\xEF\xBB\xBF";
  while (bytes.size() < 300) bytes += parts[random() % parts.size()];
  testing::ScratchFolder folder;
  const InputFile file{folder.write("a.txt", bytes)};

  const std::vector<ByteRange> ranges = split_text(file, 1 + random() % 20);
  CHECK(ranges.size() > 3);
  std::string joined;
  for (const ByteRange& range : ranges) {
    const std::string text = read_text(file, range).content;
    if (!joined.empty()) {
      CHECK((text.starts_with(' ') || text.starts_with('\n')));
      for (const char* space : {" ", "\n", "\u3000", "\u00A0"}) CHECK(!joined.ends_with(space));
    }
    joined += text;
  }
  CHECK(joined == text_in(bytes));
}

TEST_CASE("files, folders and globs are listed in sorted order") {
  testing::ScratchFolder folder;
  const std::string b = folder.write("data [1]/b.txt", "x");
  const std::string a = folder.write("data [1]/a.md", "x");
  const std::string c = folder.write("data [1]/more/c.txt", "x");
  folder.write("data [1]/.DS_Store", "x");
  CHECK(list_files({folder / "data [1]"}) == std::vector{a, b, c});
  CHECK(list_files({folder / "data [1]/*.txt", a}) == std::vector{a, b});
  CHECK(list_files({folder / "**/*.txt"}) == std::vector{b, c});
  CHECK(list_files({folder / "*/m[a-z]re/"}) == std::vector{c});
  CHECK_THROWS_WITH(list_files({folder / "gone.txt"}), Contains("gone.txt does not exist"));
  CHECK_THROWS_WITH(list_files({folder / "*.bin"}), Contains("no file matches"));
  CHECK_THROWS_WITH(list_files({"gs://bucket/a.txt"}), Contains("gs://bucket/a.txt is a URL"));
}

TEST_CASE("a pipe is refused instead of waited for") {
  testing::ScratchFolder folder;
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_THROWS_WITH(InputFile{folder / "pipe"}, Contains("pipe is a pipe"));
}

}  // namespace
}  // namespace troupe::datasets
