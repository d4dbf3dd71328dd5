// What a cleaner of temporary folders does to a cluster that runs.

#include <troupe/actors/cluster.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>

#include "actors/harness.hpp"
#include "network/handshake.hpp"
#include "node/node_main.hpp"
#include "node/spill_files.hpp"
#include "support/remove_busy.hpp"

namespace troupe::testing::cleaner {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t small_store = 1U << 20U;

struct Echo {
  int say(int number) const { return number; }
};

std::string large_text(char letter) { return std::string(400'000, letter); }
bool is_large_text(const std::string& text, char letter) { return text == large_text(letter); }

const Registration registration{[](Registry& code) {
  code.add_actor<Echo>("Echo").add<&Echo::say>("say");
  code.add<is_large_text>("is_large_text");
}};

/// TMPDIR, for as long as this lives.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    if (const char* value = std::getenv("TMPDIR")) before_ = value;
    fs::create_directories(path);
    setenv("TMPDIR", path.c_str(), 1);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { before_ ? setenv("TMPDIR", before_->c_str(), 1) : unsetenv("TMPDIR"); }

  [[nodiscard]] std::vector<fs::path> folders() const { return {fs::directory_iterator{path}, {}}; }

  void remove_files() const {
    for (const fs::path& folder : folders()) {
      for (const fs::path& file : std::vector<fs::path>{fs::directory_iterator{folder}, {}}) fs::remove(file);
    }
  }
  void remove_folders() const {
    for (const fs::path& folder : folders()) remove_busy_folder(folder);
  }
  void remove_itself() const { remove_busy_folder(path.parent_path()); }

  ScratchFolder scratch;
  fs::path path = scratch / "user/tmp";

 private:
  std::optional<std::string> before_;
};

/// An actor has a worker of its own.
bool starts_worker(const Context& context, NodeId node) {
  return context.spawn<Echo>({.node = node}).call<&Echo::say>(7).get() == 7;
}

/// More than a small store holds.
std::vector<Future<std::string>> put_large_texts(const Runtime& runtime) {
  std::vector<Future<std::string>> texts;
  for (char letter = 'a'; letter < 'g'; ++letter) texts.push_back(runtime.put(large_text(letter)));
  REQUIRE(runtime.store_stats(runtime.node()).spilled_bytes > 0);
  return texts;
}

void check_large_texts(const Runtime& runtime, const std::vector<Future<std::string>>& texts, NodeId reader) {
  char letter = 'a';
  for (const Future<std::string>& text : texts) {
    CHECK(is_large_text(text.get(), letter));
    CHECK(runtime.call<is_large_text>({.node = reader}, text, letter++).get());
  }
}

TEST_CASE("an embedded cluster loses nothing to a cleaner", "[STORE-5]") {
  const bool threads = GENERATE(false, true);
  const auto clean = GENERATE(&TemporaryFolder::remove_files, &TemporaryFolder::remove_folders,
                              &TemporaryFolder::remove_itself);
  CAPTURE(threads);
  const TemporaryFolder temporary;
  const std::vector<double> cpus(threads ? 1 : 2, 1);
  const NodeId last{threads ? 1U : 2U};
  Runtime runtime =
      cluster_with(cpus, {.node_options = std::vector<NodeOptions>(cpus.size(), {.store_bytes = small_store}),
                          .worker_threads = threads});
  const auto older = runtime.spawn<Echo>({.name = "older", .node = NodeId{1}});
  older.call<&Echo::say>(1).get();
  const auto before = put_large_texts(runtime);

  (temporary.*clean)();
  CHECK(starts_worker(runtime, last));
  check_large_texts(runtime, before, last);
  (temporary.*clean)();
  check_large_texts(runtime, put_large_texts(runtime), last);
  if (!threads) {
    (temporary.*clean)();
    const Runtime guest = start(registered_code(), {.address = runtime.address()});
    CHECK(guest.find_actor<Echo>("older").value().call<&Echo::say>(2).get() == 2);
    (temporary.*clean)();
    check_large_texts(runtime, before, runtime.add_node({.cpus = 1}));
  }
  CHECK(starts_worker(runtime, NodeId{1}));
  runtime.shutdown();
  CHECK(temporary.folders().empty());
}

TEST_CASE("after a cleaning, a worker still gets the library that a deploy has removed") {
  const TemporaryFolder temporary;
  const Runtime runtime = cluster_with({0, 1});
  temporary.remove_folders();

  const fs::path deployed = temporary.scratch / "deployed";
  detail::Spawn spawn = other_program({"afar", temporary.scratch / "report", ""});
  fs::create_directory(deployed);
  for (const char* name : {"other-program", "libother-library.so"})
    fs::copy(fs::path{spawn.executable}.replace_filename(name), deployed);
  spawn.folder = deployed;
  spawn.executable = deployed / "other-program";
  // On the worker's own node, which then holds the program's folder before the program removes it.
  spawn.set_variable("TROUPE_ADDRESS", "/proc/" + std::to_string(runtime.nodes().at(1).pid) + "/fd/" +
                                           std::to_string(detail::node_descriptor::private_socket_file));
  spawn.set_variable("MOOD", "tidy");
  REQUIRE(detail::Child{spawn}.await_exit(60'000));
  std::string report;
  std::getline(std::ifstream{temporary.scratch / "report"}, report, '\0');
  CHECK(report == "library  tidy");
}

TEST_CASE("what takes the name of a removed folder is neither used nor removed", "[FOLDER-1]") {
  const TemporaryFolder temporary;
  Runtime runtime = cluster_with({1}, {.node_options = {{.store_bytes = small_store}}});
  const std::vector<fs::path> names = temporary.folders();
  temporary.remove_folders();
  const fs::path decoy = temporary.scratch / "decoy";
  fs::create_directory(decoy);
  const bool as_another_user = GENERATE(false, true) && geteuid() == 0;
  for (const fs::path& name : names) {
    if (as_another_user && fs::create_directory(name) && chown(name.c_str(), 65534, 65534) == 0) continue;
    fs::remove(name);
    fs::create_directory_symlink(decoy, name);
  }

  const auto texts = put_large_texts(runtime);
  check_large_texts(runtime, texts, NodeId{1});
  CHECK(std::ranges::all_of(names, [](const fs::path& name) { return fs::is_empty(name); }));
  runtime.shutdown();
  CHECK_THAT(temporary.folders(), Catch::UnorderedEquals(names));
}

TEST_CASE("folders in use are locked, and a killed node's replacements go with its cluster") {
  const TemporaryFolder temporary;
  Runtime runtime = cluster_with({1}, {.node_options = {{.store_bytes = small_store}}});
  const auto all_locked = [&] {
    return std::ranges::all_of(temporary.folders(), [](const fs::path& name) {
      return flock(detail::open_file(name, detail::Access::ReadOnly).get(), LOCK_EX | LOCK_NB) != 0;
    });
  };
  CHECK(all_locked());
  temporary.remove_folders();
  const auto texts = put_large_texts(runtime);
  CHECK(starts_worker(runtime, NodeId{1}));
  CHECK(temporary.folders().size() == 2);
  CHECK(all_locked());
  signal_node(runtime, NodeId{1}, SIGKILL);
  runtime.shutdown();
  CHECK(temporary.folders().empty());
}

TEST_CASE("a folder that cannot be replaced is named, until it can") {
  const TemporaryFolder temporary;
  const Runtime runtime = cluster_with({1}, {.node_options = {{.store_bytes = small_store}}});
  remove_busy_folder(temporary.path);
  mark(temporary.path);
  const auto names_the_cause = Contains("cannot make a folder in " + temporary.path.string());
  CHECK_THAT(message_of<Error>([&] { starts_worker(runtime, NodeId{1}); }), names_the_cause);
  CHECK_THAT(message_of<Error>([&] { put_large_texts(runtime); }), names_the_cause);
  CHECK_THAT(
      message_of<Disconnected>([&] { (void)start(registered_code(), {.address = runtime.address()}); }),
      names_the_cause);
  fs::remove(temporary.path);
  CHECK(starts_worker(runtime, NodeId{1}));
}

TEST_CASE("a standalone cluster takes programs, starts workers and joins again after a cleaning") {
  const TemporaryFolder temporary;
  const Runtime head = start_head(registered_code(), {.network = {.token = "t"},
                                                      .node = {.cpus = 1},
                                                      .state_folder = temporary.scratch / "head",
                                                      .log = [](const LogRecord& /*record*/) {}});
  const Member member{registered_code(),
                      {.head = head.address(),
                       .network = {.token = "t"},
                       .node = {.cpus = 1},
                       .state_folder = temporary.scratch / "member",
                       .log = [](const LogRecord& /*record*/) {}}};
  const auto encoded = [&] {
    return detail::dial_and_handshake(head.address(), "t", {.machine = detail::machine_identity()})
        .response.sockets;
  };
  temporary.remove_itself();
  const std::vector<std::string> sockets = encoded();
  REQUIRE(sockets.size() == 2);
  CHECK(start(registered_code(), {.address = sockets[1]}).node() == member.node());
  const Runtime program =
      start_cluster({.address = head.address(), .log = [](const LogRecord& /*record*/) {}, .token = "t"});
  CHECK(program.node() == NodeId{1});
  CHECK(starts_worker(program, NodeId{1}));
  CHECK(starts_worker(program, member.node()));

  temporary.remove_itself();
  kill_node(head, member.node());
  REQUIRE(eventually([&] { return member.node() == NodeId{3}; }));
  CHECK(starts_worker(program, NodeId{3}));
  CHECK_THAT(encoded(), !Catch::VectorContains(sockets[1]));
}

TEST_CASE("only so many spilled files are kept open, and the rest fail to open once removed", "[STORE-5]") {
  const ScratchFolder parent;
  detail::PrivateFolder folder{parent.path()};
  detail::SpillFiles spill{folder, 2};
  const auto make = [&] { return spill.make(4, "text"); };
  const auto read = [](const std::string& file) {
    return detail::read_all(detail::open_file(file, detail::Access::ReadOnly), "read");
  };
  const std::vector<std::string> files{make(), make(), make()};
  CHECK(read(files[2]) == "text");
  fs::remove_all(folder.name());
  CHECK(read(files[1]) == "text");
  CHECK_THROWS_AS(read(files[2]), NotFound);

  for (const std::string& file : files) spill.remove(file);
  CHECK_FALSE(fs::exists(files[0]));
  const std::string again = make();
  fs::remove_all(folder.name());
  CHECK(read(again) == "text");
}

}  // namespace
}  // namespace troupe::testing::cleaner
