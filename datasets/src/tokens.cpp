#include <troupe/datasets/datasets.hpp>
#include <troupe/datasets/text.hpp>

#include "columns.hpp"
#include "execution/tasks.hpp"
#include "formats/source.hpp"
#include "formats/token_file.hpp"
#include "storage/file_system.hpp"
#include "token_tasks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

namespace troupe::datasets {
namespace {

Block read_text_range(Context& context, const std::string& path, std::uint64_t begin, std::uint64_t end) {
  const Text text = read_text(InputFile{path}, {begin, end});
  if (text.legacy_bytes != 0) {
    context.warn(fmt::format("{}: {} of the bytes from {} to {} are not UTF-8, and were read as Windows-1252",
                             path, text.legacy_bytes, begin, end));
  }
  return text_block(text.content);
}

template <class Id>
Block read_token_range(const std::string& path, std::uint64_t begin, std::uint64_t end) {
  std::vector<Id> ids((end - begin) / sizeof(Id));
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

/// The fragment of a file that becomes one block.
struct FilePart {
  std::string path;
  ByteRange range;
  std::optional<FileFragment> encoded;  ///< In place of the range, for a file that `needs_decoding`.
  std::uint64_t token_bytes = 0;        ///< Of each id, in a token file.
  bool first = false;
  bool last = false;
};

/// Unless `type` settles it, a file whose ids look wider than uint16 is refused.
Layout checked_token_layout(const std::string& path, std::optional<TokenType> type) {
  Layout layout = token_layout(path, type);
  const std::optional<std::string> doubt = doubt_about_width(path, layout);
  if (!doubt || type == TokenType::Uint16) return layout;
  throw InvalidData{*doubt + R"(; set data.token_type to "uint32", or to "uint16" if that is what it holds)"};
}

bool holds_tokens(const std::string& path) {
  return needs_decoding(path) ? format_of(path) == Format::Tokens : is_token_file(path);
}

ReadOptions decoding_options(const std::string& path, const TokenOptions& options) {
  ReadOptions read{.format = format_of(path).value_or(Format::Text), .block_bytes = options.block_bytes};
  if (read.format == Format::Tokens) {
    read.token_type = options.token_type.value_or(TokenType::Uint16);
    return read;
  }
  read.columns = {options.text_column};
  read.as_text = true;
  read.dialect.keep_spaces = true;
  return read;
}

std::vector<FilePart> parts_of_file(const InputFile& file, const TokenOptions& options) {
  const std::string path = file.path();
  const Layout layout = holds_tokens(path) ? checked_token_layout(path, options.token_type) : Layout{};
  std::vector<FilePart> fragments;
  if (needs_decoding(path)) {
    FragmentLister lister{{path}, decoding_options(path, options)};
    while (const std::optional<FileFragment> fragment = lister.next())
      fragments.push_back({.path = path, .encoded = fragment});
  } else if (holds_tokens(path)) {
    const std::uint64_t step =
        std::max<std::uint64_t>(options.block_bytes / layout.token_bytes, 1) * layout.token_bytes;
    for (std::uint64_t begin = layout.preamble_bytes; begin < file.size(); begin += step)
      fragments.push_back({.path = path,
                           .range = {begin, std::min(begin + step, file.size())},
                           .token_bytes = layout.token_bytes});
  } else {
    std::ranges::transform(split_text(file, options.block_bytes), std::back_inserter(fragments),
                           [&](ByteRange range) { return FilePart{path, range}; });
  }
  if (fragments.empty()) throw InvalidData{path + " is empty"};
  fragments.front().first = true;
  fragments.back().last = true;
  return fragments;
}

std::vector<FilePart> plan_parts(const std::vector<std::string>& files, const TokenOptions& options) {
  std::vector<FilePart> fragments;
  for (const std::string& name : files) {
    const std::string path = absolute_path(name);  // Workers may have another current folder.
    const SteadyObjects steady{path};
    const InputFile file{path};
    if (file.size() == 0) throw InvalidData{path + " is empty"};
    if (!holds_tokens(path) && !options.tokenize)
      throw InvalidArgument{path + " is text, and no tokenizer was given"};
    std::ranges::move(parts_of_file(file, options), std::back_inserter(fragments));
  }
  return fragments;
}

/// Runs a bounded number of fragments at a time, and takes their results in order.
class TokenPipeline {
 public:
  TokenPipeline(const Context& context, const TokenOptions& options)
      : context_{context}, options_{options}, locality_{options.locality.value_or(context.locality())} {
    for (const NodeInfo& node : context.nodes()) {
      if (node.alive) most_in_flight_ += 2 * static_cast<std::size_t>(node.capacity.cpus);
    }
  }

  Tokens run(const std::vector<FilePart>& fragments) {
    for (const FilePart& fragment : fragments) {
      if (in_flight_.size() >= most_in_flight_) collect_oldest();
      launch(fragment);
    }
    while (!in_flight_.empty()) collect_oldest();
    return std::move(tokens_);
  }

 private:
  void launch(const FilePart& fragment) {
    const CallOptions map{.spread = !locality_, .locality = locality_};
    CallOptions read{.spread = true, .locality = false};
    if (const std::vector<NodeId>& consumers = options_.consumers; locality_ && !consumers.empty()) {
      read = {.node = consumers[tokens_.blocks.size() % consumers.size()]};
    }
    const Future<Block> block = read_block(fragment, read);
    const bool continues = !fragment.first && options_.tokenize_continuation;
    const auto& tokenize = continues ? options_.tokenize_continuation : options_.tokenize;
    tokens_.blocks.push_back(holds_tokens(fragment.path) ? block : tokenize(map, block));
    in_flight_.emplace_back(&fragment,
                            context_.call<take_census>(map, tokens_.blocks.back(), options_.vocabulary));
  }

  [[nodiscard]] Future<Block> read_block(const FilePart& fragment, const CallOptions& where) const {
    const auto& [begin, end] = fragment.range;
    if (fragment.encoded)
      return context_.call<decode_part>(where, *fragment.encoded, decoding_options(fragment.path, options_));
    if (fragment.token_bytes == 2)
      return context_.call<read_token_range<std::uint16_t>>(where, fragment.path, begin, end);
    if (fragment.token_bytes == 4)
      return context_.call<read_token_range<std::uint32_t>>(where, fragment.path, begin, end);
    return context_.call<read_text_range>(where, fragment.path, begin, end);
  }

  void collect_oldest() {
    const FilePart& fragment = *in_flight_.front().first;
    const TokenCensus census = in_flight_.front().second.get();
    in_flight_.pop_front();
    if (fragment.first) file_start_ = tokens_.size();
    if (census.valid != census.count) {
      throw InvalidData{fmt::format("{}: token {}, at position {}, is outside the model's vocabulary of {}",
                                    fragment.path, static_cast<std::uint32_t>(census.outsider),
                                    tokens_.size() - file_start_ + census.valid, options_.vocabulary)};
    }
    tokens_.ends.push_back(tokens_.size() + census.count);
    if (fragment.last && tokens_.size() == file_start_) throw InvalidData{fragment.path + " is empty"};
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

std::vector<std::string> first_columns(const std::string& path) {
  const SteadyObjects steady{path};
  const Format format = format_of(path).value_or(Format::Text);
  if (format == Format::Text || format == Format::Tokens || InputFile{path}.size() == 0) return {};
  load_kernels();
  const Schema schema = first_schema({absolute_path(path)}, {.as_text = true});
  return schema ? schema->field_names() : std::vector<std::string>{};
}

Tokens read_tokens(const Context& context, const std::vector<std::string>& files,
                   const TokenOptions& options) {
  detail::require_datasets_added(context);
  if (options.locality.value_or(false) && !context.locality()) {
    throw InvalidArgument{"locality is asked for, but this cluster has it turned off"};
  }
  const std::vector<FilePart> fragments = plan_parts(files, options);
  std::vector<std::string> paths;
  for (const FilePart& fragment : fragments) {
    if (fragment.last) paths.push_back(fragment.path);
  }
  detail::require_visible(context, paths);
  return TokenPipeline{context, options}.run(fragments);
}

void add_token_tasks(Registry& code) {
  code.add<read_text_range>("troupe.datasets.read_text")
      .add<read_token_range<std::uint16_t>>("troupe.datasets.read_tokens")
      .add<read_token_range<std::uint32_t>>("troupe.datasets.read_wide_tokens")
      .add<decode_part>("troupe.datasets.decode")
      .add<take_census>("troupe.datasets.count_tokens");
}

}  // namespace troupe::datasets
