// Users' own types as arguments, results and exceptions.

#include <variant>

#include "actors/harness.hpp"

namespace troupe::testing::types {
namespace {

enum class Tier : std::int8_t { Banned = -1, Free, Paid };
enum Switch : bool { Off, On };

/// Stands for a class of another library.
class Pose {
 public:
  Pose() = default;
  Pose(double x, double y) : x{x}, y{y} {}
  bool operator==(const Pose&) const = default;
  double x = 0;
  double y = 0;
};

}  // namespace
}  // namespace troupe::testing::types

template <>
struct troupe::Describe<troupe::testing::types::Pose>
    : troupe::Fields<&troupe::testing::types::Pose::x, &troupe::testing::types::Pose::y> {};

namespace troupe::testing::types {
namespace {

struct Nothing {
  bool operator==(const Nothing&) const = default;
};

struct Order {
  Tier tier = Tier::Free;
  Switch express = Off;
  std::variant<std::monostate, int, std::string, Nothing> item;
  std::chrono::duration<double, std::milli> patience{};
  std::chrono::system_clock::time_point placed;
  std::chrono::year_month_day due{};
  std::filesystem::path receipt;
  std::map<Tier, std::vector<Pose>> stops;
  float size[2]{};  // NOLINT(*-avoid-c-arrays)
  std::vector<Order> parts;

  bool operator==(const Order&) const = default;
};

using Deep = std::optional<std::optional<std::optional<int>>>;

template <class T>
T same(T value) {
  return value;
}

struct Shape {
  Shape() = default;
  Shape(const Shape&) = default;
  Shape& operator=(const Shape&) = default;
  virtual ~Shape() = default;
  int sides = 0;
  MSGPACK_DEFINE(sides)
};
struct Square : Shape {};

int sides_of(const Shape& shape) { return shape.sides; }
int sides_behind(std::unique_ptr<Shape> shape) { return shape->sides; }

struct OverQuota : std::runtime_error {
  OverQuota() : std::runtime_error{"not thrown"} {}
  explicit OverQuota(int seconds) : std::runtime_error{"over quota"}, retry_after{seconds} {}
  std::chrono::seconds retry_after{};
};
struct FarOverQuota : OverQuota {
  using OverQuota::OverQuota;
};
struct NoSession : Error {
  explicit NoSession(const std::string& text) : Error{ErrorCode::NotFound, text} {}
};
struct Unlisted : std::logic_error {
  using std::logic_error::logic_error;
};

int fail(int how) {
  if (how == 0) throw OverQuota{7};
  if (how == 1) throw FarOverQuota{9};
  if (how == 2) throw NoSession{"no session"};
  throw Unlisted{"unlisted"};
}
int fail_below(Context& context) { return context.call<fail>(0).get(); }
void fail_in_stream(Yield<int>& yield) { yield(fail(2)); }

constexpr auto twice = [](int x) { return 2 * x; };

const Registration registration{[](Registry& code) {
  code.add<same<Order>>("same_order")
      .add<same<Deep>>("same_deep")
      .add<same<std::optional<Future<int>>>>("same_future");
  code.add<same<std::shared_ptr<std::optional<int>>>>("same_pointer");
  code.add<sides_of>("sides_of").add<sides_behind>("sides_behind").add<twice>("twice");
  code.add<fail>("fail").add<fail_below>("fail_below").add<fail_in_stream>("fail_in_stream");
  code.add_exception<OverQuota, &OverQuota::retry_after>("OverQuota").add_exception<NoSession>("NoSession");
}};

TEST_CASE("plain structs, enums, variants, times and paths arrive as they were sent") {
  using namespace std::chrono;
  const Runtime runtime = cluster_with({1});
  Order order{Tier::Banned,
              On,
              "tea",
              1.5ms,
              system_clock::now(),
              2027y / January / 31,
              "a b/\xff.pdf",
              {{Tier::Paid, {{1, 2}, {3, 4}}}},
              {5, 6}};
  order.parts = {Order{}, Order{.item = 7}, Order{.item = Nothing{}}, order};
  CHECK(runtime.call<same<Order>>(order).get() == order);
  CHECK(runtime.put(order).get() == order);
}

TEST_CASE("an empty value inside an optional or a pointer keeps its level") {
  const Runtime runtime = cluster_with({1});
  for (const Deep& value : {Deep{}, Deep{std::in_place}, Deep{std::in_place, std::in_place}, Deep{5}})
    CHECK((runtime.call<same<Deep>>(value).get() == value));
  CHECK_FALSE(
      runtime.call<same<std::optional<Future<int>>>>(std::optional{Future<int>{}}).get().value().valid());
  const auto pointer =
      runtime.call<same<std::shared_ptr<std::optional<int>>>>(std::make_shared<std::optional<int>>()).get();
  REQUIRE(pointer);
  CHECK_FALSE(*pointer);
}

TEST_CASE("a derived object is refused where only its base would arrive") {
  const Runtime runtime = cluster_with({1});
  const Square square;
  CHECK(runtime.call<sides_behind>(std::make_unique<Shape>()).get() == 0);
  CHECK_THAT(message_of<InvalidArgument>([&] { runtime.call<sides_behind>(std::make_unique<Square>()); }),
             Contains("Square would arrive as a plain"));
  CHECK_THROWS_AS(runtime.call<sides_of>(square), InvalidArgument);
  CHECK_THROWS_AS(runtime.call<sides_of>(static_cast<const Shape&>(square)), InvalidArgument);
}

TEST_CASE("a lambda without captures is a task, registered or not") {
  const Runtime runtime = cluster_with({1, 1});
  CHECK(runtime.call<twice>(2).get() == 4);
  CHECK(runtime.call([](int x) { return x + 1; }, runtime.call([](int x) { return x * x; }, 3)).get() == 10);
  CHECK(runtime.call({.node = NodeId{2}}, [](Context& context) { return context.node(); }).get() ==
        NodeId{2});
  const auto nested = [](Context& context, const std::string& text) {
    return context.call([](const std::string& inner) { return inner + "!"; }, text).get();
  };
  CHECK(runtime.call(nested, "hey").get() == "hey!");
}

TEST_CASE("a registered exception is caught as its own type, with its text and members") {
  const Runtime runtime = cluster_with({1});
  const auto wait_of = [](const Future<int>& future) {
    try {
      future.get();
    } catch (const OverQuota& error) {
      CHECK(std::string{error.what()} == "over quota");
      return error.retry_after;
    }
    return 0s;
  };
  const Future<int> failed = runtime.call<fail>(0);
  CHECK(wait_of(failed) == 7s);
  CHECK(wait_of(runtime.call<fail>(1)) == 9s);
  CHECK(wait_of(runtime.call<fail_below>()) == 7s);
  CHECK(wait_of(runtime.call<add_one>(failed)) == 7s);
  CHECK(wait_of(runtime.put(0).then(fail)) == 7s);
  CHECK(failed
            .then([](int) { return std::string{}; },
                  [](const Error& error) { return std::string{error.what()}; })
            .get()
            .ends_with("OverQuota: over quota"));
  CHECK(message_of<NoSession>([&] { runtime.call<fail>(2).get(); }) == "no session");
  CHECK_THROWS_AS(runtime.call<fail_in_stream>().next(), NoSession);
  CHECK_THAT(message_of<TaskFailed>([&] { runtime.call<fail>(3).get(); }), Contains("Unlisted: unlisted"));
}

}  // namespace
}  // namespace troupe::testing::types
