#pragma once

#include <troupe/datasets/block.hpp>
#include <troupe/datasets/options.hpp>
#include <troupe/runtime/context.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace troupe::datasets {

/// The tokens of some files, end to end, in blocks that stay in the cluster while a copy of this lives.
/// It can be passed to tasks and actors.
struct Tokens {
  std::vector<Future<Block>> blocks;
  std::vector<std::uint64_t> ends;  ///< How many tokens there are up to the end of each block.

  /// The number of tokens in all the blocks.
  [[nodiscard]] std::uint64_t size() const { return ends.empty() ? 0 : ends.back(); }

  MSGPACK_DEFINE(blocks, ends)
};

struct TokenOptions {
  /// The vocabulary size. A token id that is not below it is an error.
  std::uint64_t vocabulary = INT32_MAX;
  /// Starts, with the options given, a task that turns a `text_block` into a `token_block`. Each text ends
  /// before white space, or with its file. Needed unless every file is a .bin.
  std::function<Future<Block>(const CallOptions&, const Future<Block>&)> tokenize;
  /// On: blocks are read on the `consumers`' nodes, and each task goes to its input's node.
  /// Off: tasks take all nodes in turn. The default is the cluster's setting.
  std::optional<bool> locality;
  /// The nodes that will use the tokens. With locality on, blocks are read on these nodes in round-robin
  /// order. If this is empty or locality is off, reads are spread over all nodes.
  std::vector<NodeId> consumers;
  std::uint64_t block_bytes = std::uint64_t{2} << 20U;  ///< About how much of a file makes one block.
  /// In Parquet, CSV, TSV and JSON Lines files. Each of its rows is followed by a line end.
  std::string text_column = "text";
  /// Of token files that have no header. Unless given it is Uint16, and a file that looks wider is an error.
  std::optional<TokenType> token_type;
  /// If it is set, this takes the place of `tokenize` for each block of a file but the first. A tokenizer
  /// that marks the start of a text needs it.
  std::function<Future<Block>(const CallOptions&, const Future<Block>&)> tokenize_continuation;
};

/// Whether a file holds little-endian token ids, rather than text. Its name tells: *.bin.
[[nodiscard]] bool is_token_file(const std::string& path);

/// The columns of a table's first rows. It is empty for a file of text or of tokens.
[[nodiscard]] std::vector<std::string> first_columns(const std::string& path);

/// Reads and tokenizes files, in the order given, as tasks, and waits for them. Throws an Error that names
/// a file that is missing, empty or unreadable, or has a token outside the vocabulary.
[[nodiscard]] Tokens read_tokens(const Context& context, const std::vector<std::string>& files,
                                 const TokenOptions& options = {});

}  // namespace troupe::datasets
