#include "operators/join.hpp"
#include "datasets/rows.hpp"
#include "types.hpp"

#include <arrow/array/builder_primitive.h>
#include <arrow/compute/expression.h>

#include <csignal>
#include <random>

namespace troupe::datasets {
namespace {

constexpr std::int64_t absent = -1;

/// A key, which `absent` makes null, with the id of a left row and that of a right one.
using JoinedRows = std::vector<std::array<std::int64_t, 3>>;

std::int64_t key_of_row(std::int64_t id, std::int64_t keys, std::int64_t offset) {
  return id % 11 == 0 ? absent : id * 7919 % keys + offset;
}

Batch add_key(const Batch& batch, std::int64_t keys, std::int64_t offset, std::size_t padding) {
  arrow::Int64Builder builder;
  for (const std::int64_t id : numbers_of(batch)) {
    const std::int64_t key = key_of_row(id, keys, offset);
    must(key == absent ? builder.AppendNull() : builder.Append(key));
  }
  const Column pad =
      must(arrow::MakeArrayFromScalar(arrow::StringScalar{std::string(padding, 'x')}, batch->num_rows()));
  return batch_of({"key", "id", "pad"}, {must(builder.Finish()), batch->column(0), pad}, batch->num_rows());
}

struct JoinSide {
  std::int64_t rows;
  std::int64_t keys;
  std::int64_t offset = 0;
  std::size_t padding = 0;

  [[nodiscard]] Dataset dataset(const Context& context) const {
    return Dataset::range(context, rows, 1000).map_batches<add_key>({}, keys, offset, padding);
  }
};

JoinedRows expected_join(const JoinSide& left, const JoinSide& right, JoinKind kind) {
  std::multimap<std::int64_t, std::int64_t> rights;
  for (std::int64_t id = 0; id < right.rows; ++id)
    rights.emplace(key_of_row(id, right.keys, right.offset), id);
  JoinedRows rows;
  std::set<std::int64_t> matched;
  const bool only_left = kind == JoinKind::Semi || kind == JoinKind::Anti;
  for (std::int64_t id = 0; id < left.rows; ++id) {
    const std::int64_t key = key_of_row(id, left.keys, left.offset);
    const bool has_partner = key != absent && rights.contains(key);
    if (has_partner ? kind == JoinKind::Semi : kind != JoinKind::Semi && kind != JoinKind::Inner)
      rows.push_back({key, id, absent});
    if (!has_partner || only_left) continue;
    matched.insert(key);
    for (auto [partner, end] = rights.equal_range(key); partner != end; ++partner)
      rows.push_back({key, id, partner->second});
  }
  for (const auto& [key, id] : rights) {
    if (kind == JoinKind::Full && !matched.contains(key)) rows.push_back({key, absent, id});
  }
  std::ranges::sort(rows);
  return rows;
}

void append_rows(const Batch& batch, JoinedRows& rows) {
  const std::size_t first = rows.size();
  rows.resize(first + batch->num_rows(), {absent, absent, absent});
  for (std::size_t field = 0; const char* name : {"key", "id", "id_right"}) {
    const auto column = std::static_pointer_cast<arrow::Int64Array>(batch->GetColumnByName(name));
    for (std::int64_t row = 0; column && row < column->length(); ++row)
      rows[first + row].at(field) = (*column)[row].value_or(absent);
    ++field;
  }
}

JoinedRows sorted_rows_of(BatchReader batches, JoinedRows rows = {}) {
  for (const Batch& batch : batches) append_rows(batch, rows);
  std::ranges::sort(rows);
  return rows;
}

TEST_CASE_METHOD(DataFixture, "each kind of join gives the rows of nested loops, broadcast or by partition") {
  constexpr std::size_t large = 9000;  // 4,000 such rows are too many to broadcast.
  const auto [left, right] =
      GENERATE(table<JoinSide, JoinSide>({{{2500, 900}, {1500, 700, 400}},
                                          {{0, 1}, {5, 5}},
                                          {{5, 5}, {0, 1}},
                                          {{300, 200}, {4000, 3000, 100, large}},
                                          {{4000, 3500, 0, large}, {4000, 3500, 1000, large}}}));
  const Dataset lefts = left.dataset(runtime).materialize();
  const Dataset rights = right.dataset(runtime).materialize();
  for (const JoinKind kind :
       {JoinKind::Inner, JoinKind::Left, JoinKind::Full, JoinKind::Semi, JoinKind::Anti}) {
    CAPTURE(left.rows, right.rows, kind);
    // One integer has an index of its own, and Acero matches two keys.
    const Dataset by_one = lefts.join(rights, {{"key"}, kind});
    const auto doubled = [](const Dataset& side) {
      return side.with_column("again", parse_expression("key * 2"));
    };
    const Dataset by_two = doubled(lefts).join(doubled(rights), {{"key", "again"}, kind});
    const JoinedRows expected = expected_join(left, right, kind);
    CHECK((sorted_rows_of(by_one.batches()) == expected));
    CHECK((sorted_rows_of(by_two.batches()) == expected));
    const bool partitioned = left.padding == large || (right.padding == large && kind != JoinKind::Inner) ||
                             kind == JoinKind::Full;
    if (right.padding == large)
      CHECK((by_one.stats().to_string().find("scatter left") != std::string::npos) == partitioned);
  }
}

TEST_CASE_METHOD(DataFixture, "a key that all rows share is joined in runs and small blocks", "[JOIN-1]") {
  const JoinSide few{4, 1};
  const JoinSide many{4000, 1, 0, 9000};
  for (const JoinKind kind : {JoinKind::Full, JoinKind::Left, JoinKind::Anti}) {
    const Dataset joined = few.dataset(runtime).join(many.dataset(runtime), {{"key"}, kind}).drop({"pad"});
    CHECK((sorted_rows_of(joined.batches()) == expected_join(few, many, kind)));
  }
  const Batch same = batch_of({"key"}, {column_of(Numbers(2000, 7))}, 2000);
  const JoinOptions options{{"key"}};
  std::int64_t rows = 0;
  std::int64_t largest = 0;
  detail::BatchJoin{options, detail::Side::Left, same, same->schema(),
                    [&](const Batch& batch) {
                      rows += batch->num_rows();
                      largest = std::max(largest, batch->num_rows());
                    }}
      .add(same, true);
  CHECK(rows == 4'000'000);
  CHECK(largest < 1'000'000);
}

TEST_CASE("a join that spills gives its rows although a node is killed", "[ROWS-1]") {
  const Runtime runtime = testing::start_cluster(
      {.node_options = {{.cpus = 1, .store_bytes = 48U << 20U}, {.cpus = 1, .store_bytes = 48U << 20U}}});
  const JoinSide left{4000, 3500, 0, 9000};
  const JoinSide right{4000, 3500, 1000, 9000};
  BatchReader batches =
      left.dataset(runtime).join(right.dataset(runtime), {{"key"}, JoinKind::Left}).batches();
  JoinedRows rows;
  append_rows(batches.next(), rows);
  REQUIRE(kill(runtime.nodes().at(1).pid, SIGKILL) == 0);
  REQUIRE(testing::eventually([&] { return !runtime.nodes().at(1).alive; }));
  rows = sorted_rows_of(std::move(batches), rows);
  CHECK((rows == expected_join(left, right, JoinKind::Left)));
}

TEST_CASE_METHOD(DataFixture, "a join compares keys by value, and names what is wrong with them") {
  const auto read = [&](const char* name, const char* text) {
    return Dataset::read(runtime, {folder.write(name, text)});
  };
  const Dataset left = read("l.jsonl", "{\"k\":0,\"v\":[1]}\n{\"k\":2,\"v\":[]}\n");
  const Dataset right = read("r.csv", "code,v\n-0.0,a\n2.5,b\n");
  CHECK(json_of(left.join(right, {.keys = {"k"}, .kind = JoinKind::Full, .right_keys = {"code"}})) ==
        R"({"k":0.0,"v":[1],"v_right":"a"}
{"k":2.0,"v":[],"v_right":null}
{"k":2.5,"v":null,"v_right":"b"}
)");
  CHECK_THAT(
      warnings_during([&] { CHECK(left.join(read("t.csv", "k\n2\ntwo\nthree\n"), {{"k"}}).count() == 1); }),
      Contains("is int64 on the left and string on the right"));
  CHECK_THROWS_WITH(left.join(right, {{"k"}}).count(),
                    Contains("right side of the join has no column \"k\""));
  CHECK_THROWS_WITH(left.join(left, {.keys = {"k"}, .suffix = ""}).count(),
                    Contains("two columns called \"v\""));
  CHECK_THROWS_AS(left.join(right, {}), InvalidArgument);
}

TEST_CASE_METHOD(DataFixture, "distinct keeps the first row of each key, in order") {
  const std::int64_t keys = GENERATE(1, 50, 2500);
  Numbers firsts;
  std::set<std::int64_t> seen;
  for (std::int64_t id = 0; id < 4000; ++id) {
    if (seen.insert(key_of_row(id, keys, 0)).second) firsts.push_back(id);
  }
  const Dataset rows = JoinSide{4000, keys, 0, GENERATE(0U, 2000U)}.dataset(runtime);
  CHECK((numbers_of(rows.distinct({"key"}).batches()) == firsts));
  CHECK(rows.drop({"id"}).distinct().count() == firsts.size());
  CHECK(rows.distinct().schema()->field_names() == std::vector<std::string>{"key", "id", "pad"});
}

}  // namespace

void register_join_tests(Registry& code) { add_function<add_key>(code, "add_key"); }

}  // namespace troupe::datasets
