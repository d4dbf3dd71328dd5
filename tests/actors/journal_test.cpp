// The head's journal, and the head that goes on from it.

#include <unistd.h>

#include <catch2/catch.hpp>

#include "actors/bench.hpp"
#include "head/journaled_head.hpp"

namespace troupe::detail::journals {
namespace {

using namespace std::chrono_literals;
using Records = std::vector<std::string>;

/// The files that node 1 holds.
struct Files {
  [[nodiscard]] FileJournal open() const {
    return FileJournal{{Fd{dup(held[0].get())}, Fd{dup(held[1].get())}}};
  }
  [[nodiscard]] std::string content(std::size_t index) const {
    return read_all(open_file(path_for_others(held.at(index)), Access::ReadOnly), "read");
  }

  std::array<Fd, 2> held{shared_memory("journal", 0), shared_memory("journal", 0)};
};

TEST_CASE("a journal that is cut at any byte has whole records, and takes more") {
  const Files whole;
  FileJournal journal = whole.open();
  REQUIRE(journal.read().empty());
  journal.start_over("old");
  journal.append("step");
  const std::string older = whole.content(1);
  journal.start_over("new");
  const std::size_t with_first = whole.content(0).size();
  journal.append("later");
  const std::string newer = whole.content(0);
  CHECK(whole.content(1).empty());

  for (std::size_t size = 0; size <= newer.size(); ++size) {
    CAPTURE(size);
    const Files cut{
        {shared_memory_with("journal", newer.substr(0, size)), shared_memory_with("journal", older)}};
    Records expected = size < with_first ? Records{"old", "step"} : Records{"new"};
    if (size == newer.size()) expected.emplace_back("later");
    FileJournal next = cut.open();
    REQUIRE(next.read() == expected);
    next.append(expected.emplace_back("after"));
    REQUIRE(cut.open().read() == expected);
    next.start_over("again");
    REQUIRE(cut.open().read() == Records{"again"});
  }
}

template <class Message>
std::string frame_to(Address to, const Message& message) {
  std::string bytes;
  append_frame(bytes, {node_at(head_node), to, kind_of<Message>, wire::encode(message)});
  return bytes;
}

TEST_CASE("the journal of an idle head stays small", "[HEAD-3]") {
  const Files files;
  FileJournal journal = files.open();
  Time now{1h};
  JournaledHead head{journal, {.min_step_bytes = 10'000}, now};
  head.on_data(frame_to({}, LinkStart{1, 0}) + frame_to(head_address, JoinNode{node_with(1, 1)}), now);
  for (int beat = 0; beat < 1000; ++beat) {
    head.on_data(frame_to(head_address, Heartbeat{}), now += 500ms);
    REQUIRE_FALSE(head.take_output().empty());
    REQUIRE(files.content(0).size() + files.content(1).size() < 15'000);
  }
}

TEST_CASE("a head refuses a journal whose steps give other results", "[HEAD-1]") {
  const Files files;
  FileJournal journal = files.open();
  JournaledHead{journal, {.grace = 1s}, Time{}}.on_data(
      frame_to({}, LinkStart{1, 0}) + frame_to(head_address, JoinNode{node_with(1, 4)}), Time{});
  CHECK(JournaledHead{journal, {.grace = 1s}, Time{}}.ledger().node_infos().at(0).capacity.cpus == 4);
  CHECK_THROWS_AS((JournaledHead{journal, {.grace = 2s}, Time{}}), InvalidData);
}

}  // namespace
}  // namespace troupe::detail::journals
