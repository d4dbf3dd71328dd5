// What a head keeps in its state folder, across restarts and on a full disk.

#include <troupe/actors/cluster.hpp>

#include <set>
#include <thread>

#include "actors/harness.hpp"
#include "head/actor_archive.hpp"
#include "network/handshake.hpp"
#include "support/small_disk.hpp"

namespace troupe::testing::head_state {
namespace {

struct Keepsake {
  explicit Keepsake(std::string word) : word{std::move(word)} {}
  std::string say() const { return word; }
  std::string word;
};

const Registration registration{
    [](Registry& code) { code.add_actor<Keepsake, std::string>("Keepsake").add<&Keepsake::say>("say"); }};

struct Head {
  void start() {
    runtime.reset();
    runtime.emplace(start_head(
        registered_code(),
        {.network = {.token = "t"}, .node = {.cpus = 1}, .state_folder = state, .log = log.sink()}));
  }

  void kill_and_start() {
    signal_node(*runtime, NodeId{1}, SIGKILL);
    start();
  }

  /// As a node or a visitor begins.
  [[nodiscard]] NodeId ask_for_id() const {
    return detail::dial_and_handshake(runtime->address(), "t", {.purpose = detail::Purpose::Join})
        .response.node;
  }

  Actor<Keepsake> spawn(const std::string& name, const std::string& word) {
    auto actor = runtime->spawn<Keepsake>({.name = name, .detached = true}, word);
    actor.call<&Keepsake::say>().get();
    return actor;
  }

  void end(const std::string& name) {
    runtime->find_actor<Keepsake>(name).value().kill();
    REQUIRE(eventually([&] { return !runtime->find_actor<Keepsake>(name); }));
  }

  /// Empty if there is no such actor.
  std::string word_of(const std::string& name) {
    const auto actor = runtime->find_actor<Keepsake>(name);
    return actor ? actor->call<&Keepsake::say>().get() : "";
  }

  /// Reads a copy, so as not to hold up the head. Empty while the head is writing.
  [[nodiscard]] std::set<std::string> archived() const try {
    const ScratchFolder copy;
    std::filesystem::copy(state / "actors.db", copy.path());
    std::set<std::string> names;
    for (const auto& actor : detail::open_actor_archive(copy / "actors.db")->load())
      names.insert(actor.spec.name);
    return exists(state / "actors.db-journal") ? std::set<std::string>{} : names;
  } catch (const Error&) {
    return {};
  }

  ScratchFolder folder;
  std::filesystem::path state = folder / "head";
  std::optional<SmallDisk> disk;
  CapturedLog log;
  std::optional<Runtime> runtime;
};

TEST_CASE("a head that starts again hands out only higher node ids", "[NODE-1]") {
  Head head;
  head.start();
  std::vector<NodeId> ids(8);
  {
    std::vector<std::jthread> nodes;
    nodes.reserve(ids.size());
    for (NodeId& id : ids) nodes.emplace_back([&] { id = head.ask_for_id(); });
  }
  CHECK(std::set(ids.begin(), ids.end()).size() == 8);
  CHECK(std::ranges::max(ids) == NodeId{9});
  head.kill_and_start();
  CHECK(head.ask_for_id() == NodeId{10});
  head.start();
  CHECK(head.runtime->node() == NodeId{1});
  const Member member{registered_code(),
                      {.head = head.runtime->address(),
                       .network = {.token = "t"},
                       .node = {.cpus = 1},
                       .state_folder = head.folder / "member"}};
  CHECK(head.runtime->call<own_node>({.node = member.node()}).get() == NodeId{11});
}

TEST_CASE("a file of node ids that is damaged, newer or used up is named", "[NODE-1]") {
  Head head;
  for (const char* text : {"", "troupe-node-ids 1\n00000", "troupe-node-ids 1\n0000000000\n",
                           "troupe-node-ids 1\n9999999999\n", "troupe-node-ids 2\n0000000007\n"}) {
    head.folder.write("head/node-ids", text);
    CHECK_THAT(message_of<InvalidData>([&] { head.start(); }),
               Contains("node-ids is damaged or from a newer"));
  }
  head.folder.write("head/node-ids", "troupe-node-ids 1\n4294967295\n");
  head.start();
  CHECK_THAT(message_of<Disconnected>([&] { (void)head.ask_for_id(); }), Contains("every node id"));
}

TEST_CASE("on a full disk, node ids and changes to detached actors still last", "[.full-disk][NODE-1]") {
  Head head;
  head.disk.emplace(head.state);
  head.start();
  head.spawn("ended", "one");
  head.disk->fill();
  head.end("ended");
  head.spawn("begun", "two");
  CHECK(head.ask_for_id() == NodeId{2});
  REQUIRE(eventually([&] { return head.archived() == std::set<std::string>{"begun"}; }));

  signal_node(*head.runtime, NodeId{1}, SIGKILL);
  head.runtime.reset();
  head.disk->make_room();
  head.start();
  CHECK(head.word_of("ended").empty());
  CHECK(head.word_of("begun") == "two");
  CHECK(head.ask_for_id() == NodeId{3});
}

TEST_CASE("changes to detached actors that find no room are written later", "[.full-disk][ARCHIVE-1]") {
  Head head;
  head.disk.emplace(head.state);
  head.start();
  head.spawn("ended", "one");
  head.spawn("replaced", "old");
  std::filesystem::resize_file(head.state / "actors.db.reserve", 0);
  head.disk->fill();
  head.end("ended");
  head.end("replaced");
  head.spawn("replaced", "new");
  head.spawn("brief", "three");
  head.end("brief");
  head.spawn("begun", "two");
  CHECK_THAT(head.log.await("'ended' may come back").text, Contains("disk is full"));
  head.log.await("'begun' will not survive if");

  head.disk->make_room();
  if (GENERATE(false, true)) {
    head.start();
  } else {
    REQUIRE(eventually([&] { return head.archived() == std::set<std::string>{"begun", "replaced"}; }));
    head.spawn("last", "four");  // The head has finished its round by the time that it does this.
    head.kill_and_start();
  }
  CHECK(head.word_of("ended").empty());
  CHECK(head.word_of("brief").empty());
  CHECK(head.word_of("replaced") == "new");
  CHECK(head.word_of("begun") == "two");
}

}  // namespace
}  // namespace troupe::testing::head_state
