// Which differences between two builds' types are allowed.

#include <catch2/catch.hpp>

#include "hosting/schema.hpp"

namespace troupe::detail::schemas {
namespace {

namespace before {
enum class Color : std::uint8_t { Red, Green };
struct Plain {
  int a;
  std::string b;
};
struct Listed {
  Listed() = default;
  int a = 0;
  int b = 0;
  MSGPACK_DEFINE(a, b)
};
struct Keyed {
  int a;
  MSGPACK_DEFINE_MAP(a)
};
struct Tree {
  std::vector<Tree> children;
  std::optional<int> limit;
};
struct Unnamed {
  int a;
  MSGPACK_DEFINE_ARRAY(a)
};
}  // namespace before

namespace extended {
enum class Color : std::uint8_t { Red, Green, Blue };
struct Plain {
  std::string b;
  std::optional<double> c;
  int a;
};
struct Listed {
  int a;
  int b;
  std::optional<int> c;
  MSGPACK_DEFINE(a, b, c)
};
struct Keyed {
  std::optional<int> b;
  int a;
  MSGPACK_DEFINE_MAP(b, a)
};
}  // namespace extended

namespace broken {
enum class Color : std::uint8_t { Green, Red };
struct Plain {
  int a;
  std::string b;
  int c;
};
struct Listed {
  Listed() = default;
  int b = 0;
  int a = 0;
  MSGPACK_DEFINE(b, a)
};
struct Keyed {
  int renamed;
  MSGPACK_DEFINE_MAP(renamed)
};
struct Tree {
  std::vector<Tree> children;
  std::optional<int> maximum;
};
}  // namespace broken

struct Deposit {
  struct Request {
    int amount;
  };
  enum class Status : std::int16_t { Banned = -1, Missing = 404, Flag = 1 << 12 };
};
struct Withdrawal {
  struct Request {
    int amount;
  };
};
template <int Banned, int Missing, int Flag>
struct Renumbered {
  enum class Status : std::int16_t { First = Banned, Second = Missing, Third = Flag };
};
template <class Unit>
struct Quantity {
  double value;
};
enum class Switch : bool { Off, On };

struct PackedByHand {
  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    packer.pack_int(a);
  }
  void msgpack_unpack(const msgpack::object& packed) { packed.convert(a); }
  template <class Object>
  void msgpack_object(Object* packed, msgpack::zone& /*zone*/) const {
    *packed = Object{a};
  }
  int a = 0;
};
struct Longer : before::Listed {
  int c = 0;
};

template <class First, class Second>
std::string conflict_of() {
  const std::string first = schema_of(type_ref<First>());
  const std::string second = schema_of(type_ref<Second>());
  const std::optional<std::string> conflict = compare_schemas(first, second).conflict;
  CHECK(compare_schemas(second, first).conflict.has_value() == conflict.has_value());
  return conflict.value_or("none");
}

TEST_CASE("added optional fields, alternatives and enumerators are no conflict", "[SCHEMA-1]") {
  CHECK(conflict_of<before::Plain, extended::Plain>() == "none");
  CHECK(conflict_of<before::Listed, extended::Listed>() == "none");
  CHECK(conflict_of<before::Keyed, extended::Keyed>() == "none");
  CHECK(conflict_of<std::map<int, before::Color>, std::map<int, extended::Color>>() == "none");
  CHECK(conflict_of<std::variant<int, before::Tree>, std::variant<int, before::Tree, bool>>() == "none");
}

TEST_CASE("whatever would be misread is a conflict, and is named", "[SCHEMA-1]") {
  using Catch::Contains;
  CHECK_THAT((conflict_of<before::Plain, broken::Plain>()),
             Contains("Plain::c, which is not a std::optional"));
  CHECK_THAT((conflict_of<before::Listed, broken::Listed>()), Contains("(a, b) in one, and (b, a)"));
  CHECK_THAT((conflict_of<before::Keyed, broken::Keyed>()), Contains("(a) in one, and (renamed)"));
  CHECK_THAT((conflict_of<before::Tree, broken::Tree>()), Contains("limit") && Contains("maximum"));
  CHECK_THAT((conflict_of<Future<before::Color>, Future<broken::Color>>()),
             Contains("Red = 0 in one, and Green = 0"));
  CHECK_THAT((conflict_of<std::chrono::seconds, std::chrono::milliseconds>()),
             Contains("where the other has"));
  CHECK_THAT((conflict_of<std::array<int, 2>, std::array<int, 3>>()), Contains("where the other has"));
  CHECK_THAT((conflict_of<std::variant<int, bool>, std::variant<bool, int>>()),
             Contains("where the other has"));
  CHECK_THAT((conflict_of<std::tuple<int>, std::tuple<int, int>>()), Contains("1 parts in one, and 2"));
}

TEST_CASE("types that differ only in a scope or a template's argument are told apart", "[SCHEMA-1]") {
  using Requests = std::variant<Deposit::Request, Withdrawal::Request>;
  CHECK(conflict_of<Requests, std::variant<Withdrawal::Request, Deposit::Request>>() != "none");
  CHECK(conflict_of<Quantity<Deposit>, Quantity<Withdrawal>>() != "none");
  CHECK(conflict_of<Quantity<before::Plain>, Quantity<extended::Plain>>() == "none");
}

TEST_CASE("negative, large and boolean enumerators are compared", "[SCHEMA-1]") {
  using Catch::Contains;
  CHECK_THAT((conflict_of<Deposit::Status, Renumbered<-1, 1, 2>::Status>()), Contains("Banned = -1"));
  CHECK_THAT((conflict_of<Deposit::Status, Renumbered<0, 404, 2>::Status>()), Contains("Missing = 404"));
  CHECK_THAT((conflict_of<Deposit::Status, Renumbered<0, 1, 4096>::Status>()), Contains("Flag = 4096"));
  CHECK(conflict_of<Switch, Switch>() == "none");
  CHECK_THROWS_AS(msgpack::object{256}.as<before::Color>(), msgpack::type_error);
}

TEST_CASE("a class that adds members to its base's list is refused, wherever it is") {
  CHECK_THROWS_WITH(schema_of(type_ref<std::vector<Longer>>()), Catch::Contains("MSGPACK_BASE"));
}

TEST_CASE("a field that only the first has is reported") {
  const std::string shorter = schema_of(type_ref<before::Listed>());
  const std::string longer = schema_of(type_ref<extended::Listed>());
  CHECK_THAT(compare_schemas(longer, shorter).only_in_first.value(), Catch::EndsWith("Listed::c"));
  CHECK_FALSE(compare_schemas(shorter, longer).only_in_first);
}

TEST_CASE("fields that cannot be seen are reported, and a damaged schema is refused") {
  const std::string unnamed = schema_of(type_ref<before::Unnamed>());
  CHECK(compare_schemas(unnamed, unnamed).unchecked);
  const std::string by_hand = schema_of(type_ref<PackedByHand>());
  CHECK(compare_schemas(by_hand, by_hand).unchecked);
  const std::string listed = schema_of(type_ref<before::Listed>());
  CHECK_FALSE(compare_schemas(listed, listed).unchecked);
  for (std::size_t size = 0; size < listed.size(); ++size)
    CHECK(compare_schemas(listed.substr(0, size), listed).conflict);
}

}  // namespace
}  // namespace troupe::detail::schemas
