#include "cluster/job_log.hpp"
#include "cluster/job_table.hpp"
#include "cluster/output_spool.hpp"
#include "cluster/package_store.hpp"
#include "cluster/processes.hpp"
#include "cluster/text.hpp"
#include "cluster/zip.hpp"
#include "support/scratch_folder.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <sys/wait.h>
#include <unistd.h>
#include <catch2/catch.hpp>

#include <random>

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;
using testing::ScratchFolder;

/// An archive with one entry, of any name and type.
std::string zip_with(const std::string& name, const std::string& content, unsigned type = AE_IFREG) {
  std::string bytes(1 << 16, '\0');
  std::size_t used = 0;
  archive* zip = archive_write_new();
  archive_write_set_format_zip(zip);
  archive_write_set_bytes_per_block(zip, 0);
  archive_write_open_memory(zip, bytes.data(), bytes.size(), &used);
  archive_entry* entry = archive_entry_new();
  archive_entry_set_pathname(entry, name.c_str());
  archive_entry_set_mode(entry, type | 0644U);
  archive_entry_set_size(entry, std::ssize(content));
  if (type == AE_IFLNK) archive_entry_set_symlink(entry, content.c_str());
  archive_write_header(zip, entry);
  archive_write_data(zip, content.data(), content.size());
  archive_entry_free(entry);
  archive_write_free(zip);
  return bytes.substr(0, used);
}

TEST_CASE("a folder comes back from its zip with its run bits, less what was excluded") {
  ScratchFolder from;
  permissions(from.write("bin/run", "#!/bin/sh\n"), fs::perms::owner_all);
  from.write("données 数据.txt", "text");
  from.write(".git/HEAD", "left out");
  from.write("bin/run.o", "left out");
  create_directory(from / "empty");
  create_symlink("bin/run", from / "link");
  const std::vector<std::string> excluded{"*.o"};
  const std::string zip = zip_folder(from.path(), excluded);

  const ScratchFolder to;
  unzip(zip, to.path());
  CHECK(read_file(to / "données 数据.txt") == "text");
  CHECK(read_file(to / "link") == "#!/bin/sh\n");
  CHECK((status(to / "bin/run").permissions() & fs::perms::owner_exec) != fs::perms::none);
  CHECK((status(to / "données 数据.txt").permissions() & fs::perms::owner_exec) == fs::perms::none);
  CHECK(is_directory(to / "empty"));
  CHECK_FALSE(exists(to / ".git"));
  CHECK_FALSE(exists(to / "bin/run.o"));

  last_write_time(from / "bin/run", fs::file_time_type::clock::now() - std::chrono::hours{50});
  CHECK(zip_folder(from.path(), excluded) == zip);
  from.write("private/key", "secret");
  CHECK(zip_folder(from.path(), std::vector<std::string>{"*.o", "./private/"}) == zip);
  CHECK_NOTHROW(check_zip(zip_folder(from / "empty", {})));
}

TEST_CASE("an archive writes nothing outside its folder", "[ZIP-1]") {
  const ScratchFolder outer;
  create_directory(outer / "inner");
  for (const std::string& zip :
       {zip_with("../out", "x"), zip_with("a/../../out", "x"), zip_with(outer / "out", "x"),
        zip_with("link", "..", AE_IFLNK), std::string{"not a zip"}}) {
    CHECK_THROWS_AS(check_zip(zip), InvalidData);
    CHECK_THROWS_AS(unzip(zip, outer / "inner"), InvalidData);
  }
  CHECK(std::distance(fs::recursive_directory_iterator{outer.path()}, {}) == 1);
}

TEST_CASE("an archive does not unpack past its limits, whatever it declares", "[ZIP-1]") {
  const ScratchFolder folder;
  std::string zip = zip_with("zeros", std::string(0x100000, '\0'));
  CHECK_THROWS_AS(check_zip(zip, {.bytes = 1000}), LimitExceeded);
  CHECK_THROWS_AS(check_zip(zip, {.entries = 0}), LimitExceeded);

  const std::string true_size{"\0\0\x10\0", 4};
  for (std::size_t at = 0; (at = zip.find(true_size)) != std::string::npos;)
    zip.replace(at, 4, {"\1\0\0\0", 4});
  REQUIRE_NOTHROW(check_zip(zip, {.bytes = 1000}));
  CHECK_THROWS_AS(unzip(zip, folder.path(), {.bytes = 1000}), LimitExceeded);
  CHECK(file_size(folder / "zeros") <= 1000);
}

TEST_CASE("packages past the capacity go, oldest use first, but not from under a job") {
  const ScratchFolder folder;
  const std::string zip = zip_with("file", "content");
  PackageStore store{folder / "packages", 2 * zip.size()};
  store.add("a.zip", zip);
  store.add("b.zip", zip);
  store.link("b.zip", folder / "in-use.zip");
  CHECK(store.has("a.zip"));
  store.add("c.zip", zip);
  CHECK(store.has("a.zip"));
  CHECK_FALSE(store.has("b.zip"));
  CHECK(store.has("c.zip"));
  CHECK(read_file(folder / "in-use.zip") == zip);

  CHECK_THROWS_AS(store.add("../a.zip", zip), InvalidArgument);
  CHECK_THROWS_AS(store.add("troupe_" + sha256_hex("other") + ".zip", zip), InvalidData);
}

TEST_CASE("a log keeps its last bytes, and a reader is told what it missed") {
  const ScratchFolder folder;
  std::mt19937 random{GENERATE(1U, 2U, 3U)};
  LogWriter writer{folder / "log", 100};
  std::string all;
  for (int round = 0; round < 100; ++round) {
    const std::string more = random_hex(random() % 70);
    writer.append(more);
    all += more;
    const LogChunk kept = read_log(folder / "log", 0, SIZE_MAX);
    REQUIRE(kept.bytes == all.substr(kept.skipped));
    REQUIRE(kept.bytes.size() <= 100);
    REQUIRE(kept.bytes.size() >= std::min<std::size_t>(all.size(), 50));
    const std::size_t offset = kept.skipped + random() % (kept.bytes.size() + 1);
    REQUIRE(read_log(folder / "log", offset, 30).bytes == all.substr(offset, 30));
    REQUIRE(log_size(folder / "log") == all.size());
  }
}

TEST_CASE("a log goes on exactly after a writer that died at any byte", "[JOB-7]") {
  const std::string source = random_hex(60);
  const bool after_loss = GENERATE(false, true);
  const std::string report = after_loss ? "\n[troupe: 7 bytes could not be written here: no room]\n" : "";
  const std::string whole = source.substr(0, 30) + report + source.substr(after_loss ? 37 : 30);
  for (std::size_t written = 30; written <= whole.size(); ++written) {
    CAPTURE(after_loss, written);
    const ScratchFolder folder;
    LogWriter first{folder / "log", 200};
    first.append(source.substr(0, 30));
    if (after_loss) first.skip(7, "no room");
    LogWriter{folder / "log", 200}.append(whole.substr(30, written - 30));

    LogWriter next{folder / "log", 200, first.position()};
    next.append(source.substr(next.position().taken));
    REQUIRE(read_log(folder / "log", 0, SIZE_MAX).bytes == whole);
    REQUIRE(next.lost() == first.lost());
  }
}

TEST_CASE("a spool gives back its last bytes, and says how many it dropped", "[JOB-5]") {
  std::mt19937 random{GENERATE(1U, 2U, 3U)};
  constexpr std::size_t capacity = 150'000;
  OutputSpool spool{capacity};
  std::string all;
  std::size_t start = 0;
  for (int round = 0; round < 100; ++round) {
    std::string more(round % 7 == 0 ? 65'536 - all.size() % 65'536 : random() % 100'000, '\0');
    std::ranges::generate(more, [&] { return static_cast<char>(random()); });
    spool.append(more);
    all += more;
    start = std::max(start, all.size() - std::min(all.size(), capacity));
    if (round % 3 == 0)
      spool.drop_before(start = std::min<std::size_t>(start + random() % 200'000, all.size()));
    REQUIRE(spool.room() == capacity - (all.size() - start));

    const std::size_t offset = all.size() - random() % std::min<std::size_t>(all.size() + 1, 200'000);
    const LogChunk chunk = spool.read(offset, 70'000);
    REQUIRE(offset + chunk.skipped == std::max(offset, start));
    REQUIRE((chunk.bytes == all.substr(offset + chunk.skipped, 70'000)));
  }
}

TEST_CASE("a job table of the first release opens whole, and that release can still use it") {
  const ScratchFolder folder;
  const auto run = [&](const char* sql) {
    sqlite3* database = nullptr;
    sqlite3_open((folder / "jobs.db").c_str(), &database);
    CHECK(sqlite3_exec(database, sql, nullptr, nullptr, nullptr) == SQLITE_OK);
    sqlite3_close(database);
  };
  run(R"(
    PRAGMA journal_mode = WAL;
    CREATE TABLE jobs (number INTEGER PRIMARY KEY AUTOINCREMENT, request TEXT NOT NULL, status TEXT NOT NULL,
      message TEXT NOT NULL, submitted_ms INTEGER NOT NULL, ended_ms INTEGER, node INTEGER, exit_code INTEGER);
    PRAGMA user_version = 1;
    INSERT INTO jobs VALUES (4, '{"entrypoint": "exit 3", "submission_id": "old"}', 'FAILED', 'Why.', 10, 20, 2, 3))");
  {
    JobTable table{folder / "jobs.db"};
    table.want_stop(table.insert({.request = {.id = "new", .command = "true"}, .submit_key = "k"}));
  }
  run(R"(INSERT INTO jobs (request, status, message, submitted_ms) VALUES ('{"entrypoint": "a"}', 'PENDING', '', 1))");

  const std::vector<Job> jobs = JobTable{folder / "jobs.db"}.load();
  REQUIRE(jobs.size() == 3);
  const JobState& old = jobs[0].state;
  CHECK((jobs[0].number == 4 && jobs[0].request.id == "old" && jobs[0].request.command == "exit 3"));
  CHECK((old.status == JobStatus::Failed && old.message == "Why." && old.submitted_ms == 10));
  CHECK((old.ended_ms == 20 && old.node == 2 && old.exit_code == 3));
  CHECK((jobs[0].submit_key.empty() && !jobs[0].stop_wanted));
  CHECK((jobs[1].number == 5 && jobs[1].submit_key == "k" && jobs[1].stop_wanted));
}

TEST_CASE("the job table stores its strings as TEXT, and a missing number as NULL") {
  const ScratchFolder folder;
  JobTable table{folder / "jobs.db"};
  table.insert({.request = {.id = "inserted", .command = "true"}});
  table.update(table.insert({.request = {.id = "updated", .command = "true"}}),
               {.status = JobStatus::Running});
  CHECK(detail::SqliteFile{folder / "jobs.db"}.query_number(
            "SELECT count(*) FROM jobs WHERE typeof(request) = 'text' AND typeof(status) = 'text' AND "
            "typeof(message) = 'text' AND typeof(submit_key) = 'text' AND ended_ms IS NULL") == 2);
}

TEST_CASE("a write to a damaged job table fails as the head's own fault") {
  const ScratchFolder folder;
  JobTable table{folder / "jobs.db"};
  detail::SqliteFile{folder / "jobs.db"}.execute("DROP TABLE jobs");
  CHECK_THROWS_AS(table.insert({.request = {.command = "true"}}), IoError);
}

TEST_CASE("a job table from a newer version is refused") {
  const ScratchFolder folder;
  JobTable{folder / "jobs.db"}.insert({.request = {.id = "a'; DROP TABLE jobs; --", .command = "true"}});
  CHECK(JobTable{folder / "jobs.db"}.load().at(0).request.id == "a'; DROP TABLE jobs; --");

  sqlite3* database = nullptr;
  sqlite3_open((folder / "jobs.db").c_str(), &database);
  sqlite3_exec(database, "PRAGMA user_version = 2", nullptr, nullptr, nullptr);
  sqlite3_close(database);
  CHECK_THROWS_WITH(JobTable{folder / "jobs.db"}, Catch::Contains("schema version 2"));
}

TEST_CASE("text is cut between characters, and what is not UTF-8 is replaced") {
  std::string bytes = "a\xF0\x9F";
  CHECK(take_utf8(bytes) == "a");
  bytes += "\x98\x80\xFF\xC0\x80\xED\xA0\x80z";
  CHECK(take_utf8(bytes) == "😀\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD\uFFFDz");
  CHECK(bytes.empty());
}

TEST_CASE("sizes take binary units") {
  CHECK(parse_size("--memory", "1.5G") == 3ULL << 29);
  CHECK(parse_size("--memory", "2KiB") == 2048);
  for (const char* bad : {"", "G", "-1", "4GB", "nan", "1e30"})
    CHECK_THROWS_AS(parse_size("--memory", bad), InvalidArgument);
}

TEST_CASE("a full spool holds its writer back until the reader is away", "[JOB-5]") {
  const SpoolPace::Time start;
  const SpoolPace pace{start};
  OutputSpool spool{10 * job_chunk_bytes};
  const auto fill = [&](SpoolPace::Time now) {
    for (int chunk = 0; chunk < 20; ++chunk) spool.append(std::string(pace.allowance(spool, now), 'x'));
    return spool.end();
  };
  CHECK(fill(start) == job_chunk_bytes);
  CHECK(fill(start + std::chrono::seconds{1}) == 10 * job_chunk_bytes);
  CHECK(fill(start + std::chrono::seconds{4}) == 10 * job_chunk_bytes);
  CHECK(fill(start + std::chrono::seconds{5}) == 30 * job_chunk_bytes);
}

TEST_CASE("a spool's backlog drains while its writer goes on", "[JOB-5]") {
  const SpoolPace::Time now;
  SpoolPace pace{now};
  OutputSpool spool{10 * job_chunk_bytes};
  spool.append(std::string(spool.room(), 'x'));
  std::uint64_t offset = 0;
  for (int read = 0; read < 30; ++read) {
    offset = spool.read(offset, job_chunk_bytes).next;
    spool.drop_before(offset);
    pace.note_read(spool, now);
    const std::size_t allowed = pace.allowance(spool, now);
    CHECK(allowed > 0);
    spool.append(std::string(allowed, 'x'));
  }
  CHECK(spool.size() <= 2 * job_chunk_bytes);
}

TEST_CASE("a descriptor does not take the place of a closed standard stream") {
  const Descriptor input{dup(STDIN_FILENO)};
  close(STDIN_FILENO);
  const int number = Descriptor{"/dev/null", O_RDONLY}.get();
  dup2(input.get(), STDIN_FILENO);
  CHECK(number > STDERR_FILENO);
}

TEST_CASE("a program gets the descriptors that it is given, and a session only if it asks") {
  const bool own_session = GENERATE(false, true);
  Pipe pipe = make_pipe();
  const int pid = start_program({.arguments = {"sh", "-c", "echo $WORD >&3"},
                                 .environment = {{"WORD", "three"}},
                                 .descriptors = {{3, pipe.writer.get()}},
                                 .own_session = own_session});
  CHECK(getsid(pid) == (own_session ? pid : getsid(0)));
  pipe.writer = {};
  CHECK(pipe.reader.read() == "three\n");
  waitpid(pid, nullptr, 0);
  CHECK_THROWS_WITH(start_program({.arguments = {"/no/such/program"}}),
                    Catch::Contains("cannot run /no/such/program") && Catch::Contains("No such file"));
}

}  // namespace
}  // namespace troupe::cli
