#include <troupe/datasets/datasets.hpp>
#include <troupe/datasets/text.hpp>

#include "execution/tasks.hpp"
#include "formats/source.hpp"
#include "token_tasks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <deque>

namespace troupe::datasets {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are read as they lie");

Block read_text_range(Context& context, const std::string& path, std::uint64_t begin, std::uint64_t end) {
  const Text text = read_text(InputFile{path}, {begin, end});
  if (text.legacy_bytes != 0) {
    context.warn(fmt::format("{}: {} of the bytes from {} to {} are not UTF-8, and were read as Windows-1252",
                             path, text.legacy_bytes, begin, end));
  }
  return text_block(text.content);
}

Block read_token_range(const std::string& path, std::uint64_t begin, std::uint64_t end) {
  std::vector<std::uint16_t> ids((end - begin) / sizeof(std::uint16_t));
  InputFile{path}.read(begin, std::as_writable_bytes(std::span{ids}));
  return token_block(std::vector<std::int32_t>(ids.begin(), ids.end()));
}

/// What the driver needs to know of a block, without fetching it.
struct TokenCensus {
  std::uint64_t count = 0;
  std::uint64_t valid = 0;  ///< How many come before the first that is outside the vocabulary.
  std::int32_t outsider = 0;

  MSGPACK_DEFINE(count, valid, outsider)
};

TokenCensus take_census(const Block& block, std::uint64_t vocabulary) {
  const TokenColumn column{block};
  std::vector<std::int32_t> tokens(column.size());
  column.copy(0, tokens);
  const auto outsider = std::ranges::find_if(tokens, [=](std::int32_t token) {
    return token < 0 || static_cast<std::uint64_t>(token) >= vocabulary;
  });
  return {tokens.size(), static_cast<std::uint64_t>(outsider - tokens.begin()),
          outsider == tokens.end() ? 0 : *outsider};
}

/// The part of a file that becomes one block.
struct FilePart {
  std::string path;
  ByteRange range;
  bool last = false;
  std::optional<Part> encoded;  ///< In place of the range, for a file that `needs_decoding`.
};

std::vector<ByteRange> split_token_file(const InputFile& file, std::uint64_t bytes) {
  if (file.read_some(0, 6) == "\x93NUMPY") {
    throw InvalidData{file.path().string() + " has a NumPy header; write the ids alone, with tofile()"};
  }
  if (file.size() % 2 != 0) {
    throw InvalidData{fmt::format("{} has {} bytes, an odd number, so it cannot hold uint16 token ids",
                                  file.path().string(), file.size())};
  }
  const std::uint64_t even = std::max<std::uint64_t>(bytes / 2, 1) * 2;
  std::vector<ByteRange> ranges;
  for (std::uint64_t begin = 0; begin < file.size(); begin += even)
    ranges.push_back({begin, std::min(begin + even, file.size())});
  return ranges;
}

bool holds_tokens(const std::string& path) {
  return needs_decoding(path) ? format_of(path) == Format::Tokens : is_token_file(path);
}

ReadOptions decoding_options(const std::string& path, const TokenOptions& options) {
  ReadOptions read{.format = format_of(path).value_or(Format::Text), .block_bytes = options.block_bytes};
  if (read.format == Format::Tokens) return read;
  read.columns = {options.text_column};
  read.as_text = true;
  return read;
}

std::vector<FilePart> plan_parts(const std::vector<std::string>& files, const TokenOptions& options) {
  std::vector<FilePart> parts;
  for (const std::string& name : files) {
    const std::string path = std::filesystem::absolute(name);  // Workers may have another current folder.
    const InputFile file{path};
    if (file.size() == 0) throw InvalidData{path + " is empty"};
    if (!holds_tokens(path) && !options.tokenize)
      throw InvalidArgument{path + " is text, and no tokenizer was given"};
    if (needs_decoding(path)) {
      PartLister lister{{path}, decoding_options(path, options)};
      while (const std::optional<Part> part = lister.next())
        parts.push_back({path, {part->begin, part->end}, false, part});
      parts.back().last = true;
      continue;
    }
    for (const ByteRange& range :
         (is_token_file(path) ? split_token_file : split_text)(file, options.block_bytes)) {
      parts.push_back({path, range, range.end == file.size()});
    }
  }
  return parts;
}

/// Runs a bounded number of parts at a time, and takes their results in order.
class TokenPipeline {
 public:
  TokenPipeline(const Context& context, const TokenOptions& options)
      : context_{context}, options_{options}, locality_{options.locality.value_or(context.locality())} {
    for (const NodeInfo& node : context.nodes()) {
      if (node.alive) most_in_flight_ += 2 * static_cast<std::size_t>(node.capacity.cpus);
    }
  }

  Tokens run(const std::vector<FilePart>& parts) {
    for (const FilePart& part : parts) {
      if (in_flight_.size() >= most_in_flight_) collect_oldest();
      launch(part);
    }
    while (!in_flight_.empty()) collect_oldest();
    return std::move(tokens_);
  }

 private:
  void launch(const FilePart& part) {
    const CallOptions map{.spread = !locality_, .locality = locality_};
    CallOptions read{.spread = true, .locality = false};
    if (const std::vector<NodeId>& consumers = options_.consumers; locality_ && !consumers.empty()) {
      read = {.node = consumers[tokens_.blocks.size() % consumers.size()]};
    }
    const auto& [begin, end] = part.range;
    const bool has_tokens = holds_tokens(part.path);
    const Future<Block> block =
        part.encoded ? context_.call<decode_part>(read, *part.encoded, decoding_options(part.path, options_))
        : has_tokens ? context_.call<read_token_range>(read, part.path, begin, end)
                     : context_.call<read_text_range>(read, part.path, begin, end);
    tokens_.blocks.push_back(has_tokens ? block : options_.tokenize(map, block));
    in_flight_.emplace_back(&part,
                            context_.call<take_census>(map, tokens_.blocks.back(), options_.vocabulary));
  }

  void collect_oldest() {
    const FilePart& part = *in_flight_.front().first;
    const TokenCensus census = in_flight_.front().second.get();
    in_flight_.pop_front();
    if (part.range.begin == 0) file_start_ = tokens_.size();
    if (census.valid != census.count) {
      throw InvalidData{fmt::format("{}: token {}, at position {}, is outside the model's vocabulary of {}",
                                    part.path, census.outsider, tokens_.size() - file_start_ + census.valid,
                                    options_.vocabulary)};
    }
    tokens_.ends.push_back(tokens_.size() + census.count);
    if (part.last && tokens_.size() == file_start_) throw InvalidData{part.path + " is empty"};
  }

  const Context& context_;
  const TokenOptions& options_;
  bool locality_;
  std::size_t most_in_flight_ = 2;
  std::deque<std::pair<const FilePart*, Future<TokenCensus>>> in_flight_;
  Tokens tokens_;
  std::uint64_t file_start_ = 0;
};

}  // namespace

bool is_token_file(const std::string& path) {
  constexpr std::string_view suffix = ".bin";
  return path.size() >= suffix.size() &&
         std::ranges::equal(std::string_view{path}.substr(path.size() - suffix.size()), suffix,
                            [](unsigned char given, char wanted) { return std::tolower(given) == wanted; });
}

Tokens read_tokens(const Context& context, const std::vector<std::string>& files,
                   const TokenOptions& options) {
  detail::require_datasets_added(context);
  if (options.locality.value_or(false) && !context.locality()) {
    throw InvalidArgument{"locality is asked for, but this cluster has it turned off"};
  }
  const std::vector<FilePart> parts = plan_parts(files, options);
  std::vector<std::string> paths;
  for (const FilePart& part : parts) {
    if (part.last) paths.push_back(part.path);
  }
  detail::require_visible(context, paths);
  return TokenPipeline{context, options}.run(parts);
}

void add_token_tasks(Registry& code) {
  code.add<read_text_range>("troupe.datasets.read_text")
      .add<read_token_range>("troupe.datasets.read_tokens")
      .add<decode_part>("troupe.datasets.decode")
      .add<take_census>("troupe.datasets.count_tokens");
}

}  // namespace troupe::datasets
