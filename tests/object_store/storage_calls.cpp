// The storage calls that no command shows. storage_test.py runs this, with a store and its faults.

#include <troupe/datasets/files.hpp>
#include <troupe/runtime/error.hpp>

#include "storage/file_system.hpp"

#include <arrow/buffer.h>
#include <sys/mman.h>
#include <catch2/catch.hpp>

#include <cstdlib>
#include <numeric>
#include <random>

namespace troupe::datasets {
namespace {

std::string in_bucket(const std::string& key) {
  const char* bucket = std::getenv("TEST_BUCKET_URI");
  if (bucket == nullptr) throw InvalidArgument{"storage_test.py runs this program"};
  return bucket + ("/" + key);
}

/// No two stretches of it are alike.
std::string numbered_bytes(std::size_t mebibytes) {
  std::vector<std::uint32_t> words(mebibytes << 18U);
  std::iota(words.begin(), words.end(), 0);
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]};
}

TEST_CASE("objects are replaced, stamped and removed", "[files]") {
  const std::string folder = in_bucket("out");
  const std::string file = folder + "/deep/a";
  make_folder(folder);
  sync_to_disk(folder);
  CHECK(kind_of_path(folder) == PathKind::Missing);
  CHECK(is_visible(folder));
  CHECK_FALSE(is_visible("s3://absent/out"));
  CHECK_THROWS_AS(stamp_of_file(file), NotFound);
  CHECK_THROWS_AS(open_input(file), NotFound);
  CHECK_THROWS_AS(replace_file("s3://absent/a", "one"), NotFound);

  replace_file(file, "one");
  const std::string stamp = stamp_of_file(file);
  CHECK(stamp_of_file(file) == stamp);
  replace_file(file, "two");
  CHECK(stamp_of_file(file) != stamp);
  CHECK(first_bytes(file, 10) == "two");
  CHECK_THROWS_AS(open_input(folder), InvalidArgument);
  CHECK_THROWS_AS(move_path(file, file + "b"), Unsupported);
  std::array<std::byte, 4> four{};
  CHECK_THROWS_WITH(InputFile{file}.read(0, four), file + " is cut short: it has no byte 3");

  replace_file(folder + "/empty", "");
  CHECK(first_bytes(folder + "/empty", 10).empty());
  remove_file(folder + "/empty");
  remove_file(folder + "/empty");
  CHECK(names_in_folder(folder) == std::vector<std::string>{"deep"});
  replace_file(folder + "er", "stays");
  CHECK_THROWS_AS(remove_objects(in_bucket("")), InvalidArgument);
  remove_folder(folder);
  CHECK(names_in_folder(in_bucket("")) == std::vector<std::string>{"outer"});
}

TEST_CASE("an upload that is not closed never appears", "[abort]") {
  const std::string content = numbered_bytes(GENERATE(1, 11));
  const bool aborts = GENERATE(false, true);
  {
    const auto stream = create_file(in_bucket("a"));
    REQUIRE(stream->Write(content).ok());
    if (aborts) {
      std::ignore = stream->Abort();
      CHECK(stream->Close().ok());
    }
  }
  CHECK(kind_of_path(in_bucket("a")) == PathKind::Missing);
}

TEST_CASE("an object past 97 GiB is refused, and never appears", "[limits]") {
  constexpr std::int64_t size = std::int64_t{98} << 30U;
  void* zeros = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(zeros != MAP_FAILED);
  {
    // The pages cannot be read, so no fault in the limit can fill the store.
    const auto stream = create_file(in_bucket("a"));
    CHECK_THAT(stream->Write(zeros, size).ToString(), Catch::Contains("97 GiB"));
    CHECK_FALSE(stream->Close().ok());
  }
  munmap(zeros, size);
  CHECK(kind_of_path(in_bucket("a")) == PathKind::Missing);
}

TEST_CASE("a long object reads back, in any order and size", "[long]") {
  const std::string content = numbered_bytes(25);
  replace_file(in_bucket("a"), content);
  const auto file = open_input(in_bucket("a"));
  CHECK((file->ReadAt(1, std::ssize(content), true).ValueOrDie()->ToString() == content.substr(1)));

  std::mt19937 random{1};
  for (int run = 0; run < 10; ++run) {
    std::size_t position = run == 0 ? 0 : random() % content.size();
    REQUIRE(file->Seek(static_cast<std::int64_t>(position)).ok());
    for (int read = 0; read < 20; ++read) {
      const std::size_t most = random() % (std::size_t{1} << random() % 20);
      const std::string bytes = file->Read(static_cast<std::int64_t>(most)).ValueOrDie()->ToString();
      CAPTURE(position, most);
      REQUIRE((bytes == content.substr(position, most)));
      position += bytes.size();
    }
  }
}

}  // namespace
}  // namespace troupe::datasets
