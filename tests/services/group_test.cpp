#include <numeric>

#include "actors/harness.hpp"

namespace troupe::testing::groups {
namespace {

struct Part {
  Part(std::size_t index, int base) : number{base + static_cast<int>(index)} {}
  int add(int amount) { return number += amount; }
  void crash() const { die(); }
  int number;
};

struct Titled {
  explicit Titled(std::string given) : title{std::move(given)} {}
  [[nodiscard]] std::string get() const { return title; }
  std::string title;
};

int sum_over(ActorGroup<Part> group) {
  const std::vector<int> numbers = group.gather<&Part::add>(0);
  try {
    group.replace_dead();
  } catch (const InvalidArgument&) {
    return std::reduce(numbers.begin(), numbers.end());
  }
  return -1;
}

const Registration registration{[](Registry& code) {
  code.add<sum_over>("sum_over");
  code.add_actor<Titled, std::string>("Titled").add<&Titled::get>("get");
  code.add_actor<Part, std::size_t, int>("Part")
      .keep<&Part::number>()
      .add<&Part::add>("add")
      .add<&Part::crash>("crash");
}};

TEST_CASE("a group is called as one, and replaces its dead") {
  const Runtime runtime = cluster_with({1});
  ActorGroup<Part> group = spawn_group<Part>(runtime, 3, {}, member_index, 10);
  CHECK(group.gather<&Part::add>(runtime.put(1)) == std::vector{11, 12, 13});
  CHECK(runtime.call<sum_over>(group).get() == 36);
  CHECK(group.replace_dead().empty());
  CHECK_THROWS_AS(group[1].call<&Part::crash>().get(), ActorDied);
  group[2].kill();
  CHECK_THROWS_AS(group.gather<&Part::add>(0), ActorDied);
  CHECK(group.replace_dead() == std::vector<std::size_t>{1, 2});
  CHECK(group.gather<&Part::add>({.retries = 1}, 0) == std::vector{11, 11, 12});
  CHECK_THROWS_AS(group[3], InvalidArgument);
  CHECK_THROWS_AS(spawn_group<Part>(runtime, 0, {}, member_index, 0), InvalidArgument);
}

TEST_CASE("a replacement gets the text that the group was spawned with") {
  const Runtime runtime = cluster_with({1});
  std::string title = "first";
  ActorGroup<Titled> group = spawn_group<Titled>(runtime, 1, {}, title.c_str());
  title.front() = 'w';
  group[0].kill();
  group.replace_dead();
  CHECK(group[0].call<&Titled::get>().get() == "first");
}

TEST_CASE("keys spread evenly, and go to the same member in every release") {
  const auto index_of = [](const auto& key) { return detail::index_for_key(detail::Encodable{&key}, 8); };
  std::array<int, 8> counts{};
  for (int key = 0; key < 8000; ++key) ++counts.at(index_of(key));
  CHECK(std::ranges::min(counts) > 900);
  CHECK(index_of("user 1") == index_of(std::string{"user 1"}));
  CHECK(index_of(7) == index_of(std::uint64_t{7}));
  CHECK(std::vector{index_of("a"), index_of("b"), index_of("c"), index_of(0), index_of(1), index_of(-1)} ==
        std::vector<std::size_t>{0, 6, 3, 3, 5, 1});
}

TEST_CASE("a durable group is found again by its name, and keeps its size") {
  const ScratchFolder folder;
  const ActorOptions options{.name = "parts", .shared_worker = true, .durable = true};
  const Runtime runtime = cluster_with({1}, {.state_folder = folder / "state"});
  spawn_group<Part>(runtime, 2, options, member_index, 0).for_key("k").call<&Part::add>(10).get();
  CHECK(spawn_group<Part>(runtime, 2, options, member_index, 0).for_key("k").call<&Part::add>(0).get() >= 10);
  CHECK_THAT(message_of<InvalidArgument>([&] { spawn_group<Part>(runtime, 3, options, member_index, 0); }),
             Contains("-of-2"));
}

}  // namespace
}  // namespace troupe::testing::groups
