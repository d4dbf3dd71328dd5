#include <troupe/datasets/datasets.hpp>

#include "datasets/rows.hpp"
#include "formats/paths.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>

#include <algorithm>
#include <numeric>
#include <set>

namespace troupe::datasets {
namespace {

using Catch::Contains;
using Ids = std::vector<std::int32_t>;

Block bytes_as_tokens(const Block& text) {
  const std::string_view bytes = text_of(text);
  return token_block(Ids(bytes.begin(), bytes.end()));
}

/// Makes every token the id of the node that the task runs on.
Block node_as_tokens(Context& context, const Block& text) {
  return token_block(Ids(text_of(text).size(), static_cast<std::int32_t>(context.node())));
}

template <auto Function>
TokenOptions tokenized_by(const Context& context, std::uint64_t block_bytes) {
  return {.tokenize = [&context](const CallOptions& options,
                                 const Future<Block>& text) { return context.call<Function>(options, text); },
          .block_bytes = block_bytes};
}

Ids all_of(const Tokens& tokens) {
  Ids ids(tokens.size() - 1);
  Ids shifted(ids.size());
  SequenceReader{tokens, {.length = ids.size(), .shuffle = false}}.read({0, 1}, ids, shifted);
  ids.push_back(shifted.back());
  return ids;
}

std::vector<std::uint64_t> epoch_of(const SequenceOrder& order, std::uint64_t epoch) {
  std::vector<std::uint64_t> sequences(order.size());
  for (std::uint64_t i = 0; i < order.size(); ++i) sequences[i] = order.at(epoch * order.size() + i);
  return sequences;
}

TEST_CASE("an epoch takes every sequence once, in an order of its own", "[ORDER-1]") {
  // Long sequences make chunks of few, so that the larger counts span several windows.
  const std::size_t length = GENERATE(7U, 300'000U);
  const std::uint64_t count = GENERATE(1U, 2U, 64U, 193U, 1000U);
  CAPTURE(length, count);
  const SequenceOrder order{count * length + length / 2, {.length = length}};
  REQUIRE(order.size() == count);
  std::vector<std::uint64_t> in_order(count);
  std::iota(in_order.begin(), in_order.end(), 0);
  CHECK(std::ranges::is_permutation(epoch_of(order, 1), in_order));
  CHECK(epoch_of({count * length + 1, {.length = length, .shuffle = false}}, 2) == in_order);
  if (count < 64) return;
  CHECK(epoch_of(order, 0) != in_order);
  CHECK(epoch_of(order, 0) != epoch_of(order, 1));
  CHECK(epoch_of(order, 0) != epoch_of({count * length + 1, {.length = length, .seed = 2}}, 0));
}

TEST_CASE("the shuffle that checkpoints rely on does not change", "[ORDER-1]") {
  CHECK(epoch_of({81, {.length = 10}}, 0) == std::vector<std::uint64_t>{3, 6, 7, 5, 2, 1, 4, 0});
}

TEST_CASE("a window of the shuffle touches only its own chunks", "[ORDER-2]") {
  constexpr std::uint64_t per_chunk = 4;
  const SequenceOrder order{std::uint64_t{1} << 32U, {.length = 1U << 18U}};
  std::set<std::uint64_t> chunks;
  for (std::uint64_t position = 0; position < 64 * per_chunk; ++position)
    chunks.insert(order.at(position) / per_chunk);
  CHECK(chunks.size() == 64);
  CHECK(*chunks.rbegin() > 1000);
}

TEST_CASE("shares of a batch are consecutive and nearly equal") {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> shares;
  for (std::size_t reader = 0; reader < 3; ++reader) {
    const PositionRange share = share_of({10, 5}, reader, 3);
    shares.emplace_back(share.first, share.count);
  }
  CHECK(shares == decltype(shares){{10, 2}, {12, 2}, {14, 1}});
  CHECK(share_of({0, 1}, 2, 3).count == 0);
}

TEST_CASE("a block keeps tokens of any width") {
  const Ids ids{0, GENERATE(255, 256, 65'535, 65'536), 3};
  Ids copied(3);
  TokenColumn{token_block(ids)}.copy(0, copied);
  CHECK(copied == ids);
  CHECK_THROWS_AS(TokenColumn{text_block("text")}, InvalidArgument);
}

TEST_CASE("text and token files are joined into sequences, whatever the blocks") {
  const Runtime runtime = testing::start_cluster({.nodes = 2});
  testing::ScratchFolder folder;
  const std::vector<std::string> files{folder.write("a.txt", "ab c\r\nd e"),
                                       folder.write("b.BIN", {"\x01\x00\x02\x01\x03\x00", 6})};
  for (const std::uint64_t block_bytes : {1, 4, 1000}) {
    const Tokens tokens = read_tokens(runtime, files, tokenized_by<bytes_as_tokens>(runtime, block_bytes));
    CHECK(all_of(tokens) == Ids{'a', 'b', ' ', 'c', '\n', 'd', ' ', 'e', 1, 258, 3});

    Ids inputs(6);
    Ids targets(6);
    SequenceReader{tokens, {.length = 3, .shuffle = false}}.read({2, 2}, inputs, targets);
    CHECK(inputs == Ids{' ', 'e', 1, 'a', 'b', ' '});
    CHECK(targets == Ids{'e', 1, 258, 'b', ' ', 'c'});
  }

  const auto read_one = [&](const char* name, std::string_view content) {
    TokenOptions options = tokenized_by<bytes_as_tokens>(runtime, 2);
    options.vocabulary = 100;
    return read_tokens(runtime, {folder.write("good.txt", "abc"), folder.write(name, content)}, options);
  };
  CHECK_THROWS_WITH(read_one("none.txt", ""), Contains("none.txt is empty"));
  CHECK_THROWS_WITH(read_one("mark.txt", "\xEF\xBB\xBF"), Contains("mark.txt is empty"));
  CHECK_THROWS_WITH(read_one("odd.bin", "abc"), Contains("odd.bin has 3 bytes"));
  CHECK_THROWS_WITH(read_one("far.bin", {"\x01\x00\x64\x00", 4}),
                    Contains("far.bin: token 100, at position 1,"));
  CHECK_THROWS_WITH(read_one("far.txt", "abc abz"), Contains("far.txt: token 122, at position 6,"));
}

template <class Id>
std::string bytes_of(const std::vector<Id>& ids) {
  return {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(Id)};
}

std::string llmc_header(std::int32_t magic, std::int32_t version, std::int32_t count) {
  Ids header{magic, version, count};
  header.resize(256);
  return bytes_of(header);
}

TEST_CASE_METHOD(DataFixture, "a token file's header, or else the token type, says how wide its ids are") {
  const Ids wide{151'643, 7, 70'000, 0, 9, 300, 11, 12, 13};
  const std::vector<std::uint16_t> narrow{5, 60'000, 0};
  const std::uint64_t block_bytes = GENERATE(18U, 4096U);
  const auto ids_in = [&](const std::string& content, std::optional<TokenType> type = {}) {
    return all_of(read_tokens(runtime, {folder.write("a.bin", content)},
                              {.block_bytes = block_bytes, .token_type = type}));
  };
  CHECK(ids_in(bytes_of(wide), TokenType::Uint32) == wide);
  CHECK(ids_in(bytes_of(wide), TokenType::Uint16).size() == 18);
  CHECK(ids_in(llmc_header(20240801, 7, 9) + bytes_of(wide)) == wide);
  CHECK(ids_in(llmc_header(20240520, 1, 3) + bytes_of(narrow), TokenType::Uint32) == Ids{5, 60'000, 0});
  CHECK_THROWS_WITH(ids_in(bytes_of(wide)), Contains("seems to hold uint32") && Contains("data.token_type"));
  CHECK_THROWS_WITH(ids_in(bytes_of(std::vector<std::int64_t>(8, 500)), TokenType::Uint32),
                    Contains("int64"));
  CHECK_THROWS_WITH(ids_in(bytes_of(narrow), TokenType::Uint32),
                    Contains("6 bytes, which 4 does not divide"));
  CHECK_THROWS_WITH(ids_in(llmc_header(20240520, 1, 4) + bytes_of(narrow)),
                    Contains("header counts 4 tokens"));
  CHECK_THROWS_WITH(ids_in(llmc_header(20240520, 2, 3) + bytes_of(narrow)), Contains("version 2"));

  const std::string rows =
      show("a.bin", bytes_of(wide), {.block_bytes = block_bytes, .token_type = TokenType::Uint32});
  CHECK_THAT(rows, Catch::StartsWith("{\"token\":151643}\n{\"token\":7}\n") && Catch::EndsWith(":13}\n"));
  CHECK(show("a.bin", llmc_header(20240801, 7, 9) + bytes_of(wide), {.block_bytes = block_bytes}) == rows);

  const auto packed = [&](const std::string& content) {
    const auto file = packed_as_named(create_file(folder / "packed.bin.gz"), folder / "packed.bin.gz");
    REQUIRE((file->Write(content).ok() && file->Close().ok()));
    return all_of(read_tokens(runtime, {folder / "packed.bin.gz"}, {.block_bytes = block_bytes}));
  };
  CHECK(packed(llmc_header(20240801, 7, 9) + bytes_of(wide)) == wide);
  CHECK_THROWS_WITH(packed(llmc_header(20240801, 7, 10) + bytes_of(wide)),
                    Contains("header counts 10 tokens"));
}

TEST_CASE("locality keeps the work on the consumers' nodes, and without it every node works") {
  const Runtime runtime = testing::start_cluster({.nodes = 3, .node_options = {{.cpus = 32}}});
  testing::ScratchFolder folder;
  std::string text;
  while (text.size() < 6 * 200'000) text += "some words ";  // Blocks large enough for the store.
  const std::vector<std::string> files{folder.write("a.txt", text)};
  const auto nodes_used = [&](bool locality) {
    TokenOptions options = tokenized_by<node_as_tokens>(runtime, 200'000);
    options.locality = locality;
    options.consumers = {NodeId{2}};
    std::set<std::int32_t> nodes;
    for (const Future<Block>& block : read_tokens(runtime, files, options).blocks) {
      Ids first(1);
      TokenColumn{block.get()}.copy(0, first);
      nodes.insert(first[0]);
    }
    return nodes;
  };
  CHECK(nodes_used(true) == std::set{2});
  CHECK(nodes_used(false) == std::set{1, 2, 3});
}

TEST_CASE("locality cannot be turned on where the cluster has it off") {
  const Runtime runtime = testing::start_cluster({.locality = false});
  CHECK_THROWS_WITH(read_tokens(runtime, {}, {.locality = true}), Contains("this cluster has it turned off"));
}

}  // namespace
}  // namespace troupe::datasets

void troupe::testing::register_code(Registry& code) {
  datasets::add_to(code);
  datasets::register_operator_tests(code);
  datasets::register_split_tests(code);
  datasets::register_join_tests(code);
  datasets::register_write_tests(code);
  code.add<datasets::bytes_as_tokens>("bytes_as_tokens").add<datasets::node_as_tokens>("node_as_tokens");
}
