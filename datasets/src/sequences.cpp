#include <troupe/datasets/sequences.hpp>

#include <algorithm>
#include <bit>

namespace troupe::datasets {
namespace {

// A resumed run relies on these, and on `permuted`, to find its place. They are part of the checkpoint
// format.
constexpr std::uint64_t chunk_tokens = std::uint64_t{1} << 20U;
constexpr std::uint64_t window_chunks = 64;

/// A window's chunks, and the blocks that stick out at either end of each.
constexpr std::uint64_t most_held_tokens = 5 * window_chunks * chunk_tokens;

/// MurmurHash3's finalizer, on a key and a value together.
std::uint64_t scramble(std::uint64_t key, std::uint64_t value) {
  std::uint64_t bits = key + (value + 1) * 0x9E37'79B9'7F4A'7C15;
  bits = (bits ^ bits >> 33U) * 0xFF51'AFD7'ED55'8CCD;
  bits = (bits ^ bits >> 33U) * 0xC4CE'B9FE'1A85'EC53;
  return bits ^ bits >> 33U;
}

/// Where a random permutation of [0, size) sends `index`, without storing the permutation: a Feistel network
/// permutes a power of four, and is applied again until the result is in range.
std::uint64_t permuted(std::uint64_t index, std::uint64_t size, std::uint64_t key) {
  const auto half_bits = static_cast<unsigned>(std::bit_width(size) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  do {
    std::uint64_t left = index >> half_bits;
    std::uint64_t right = index & mask;
    for (std::uint64_t round = 0; round < 8; ++round) {
      left = std::exchange(right, left ^ (scramble(scramble(key, round), right) & mask));
    }
    index = left << half_bits | right;
  } while (index >= size);
  return index;
}

}  // namespace

SequenceOrder::SequenceOrder(std::uint64_t tokens, const SequenceOptions& options) : options_{options} {
  if (options.length == 0) throw InvalidArgument{"a sequence's length is 0; it must be at least 1"};
  size_ = tokens == 0 ? 0 : (tokens - 1) / options.length;
}

std::uint64_t SequenceOrder::at(std::uint64_t position) const {
  if (size_ == 0) throw InvalidArgument{"there are too few tokens for one sequence"};
  const std::uint64_t index = position % size_;
  if (!options_.shuffle) return index;
  const std::uint64_t epoch_key = scramble(scramble(0, options_.seed), position / size_);
  const std::uint64_t chunk = std::max<std::uint64_t>(chunk_tokens / options_.length, 1);
  const std::uint64_t window = chunk * window_chunks;
  const std::uint64_t start = index / window * window;
  const std::uint64_t slot =
      start + permuted(index - start, std::min(window, size_ - start), scramble(epoch_key, start));
  const std::uint64_t whole_chunks = size_ / chunk;
  if (slot / chunk == whole_chunks) return slot;  // The short last chunk stays in the last window.
  return permuted(slot / chunk, whole_chunks, epoch_key) * chunk + slot % chunk;
}

PositionRange share_of(PositionRange batch, std::size_t reader, std::size_t readers) {
  if (reader >= readers) {
    throw InvalidArgument{"there is no reader " + std::to_string(reader) + " among " +
                          std::to_string(readers)};
  }
  const std::uint64_t each = batch.count / readers;
  const std::uint64_t extra = batch.count % readers;
  return {batch.first + reader * each + std::min<std::uint64_t>(reader, extra),
          each + (reader < extra ? 1 : 0)};
}

SequenceReader::SequenceReader(Tokens tokens, const SequenceOptions& options)
    : tokens_{std::move(tokens)}, length_{options.length}, order_{tokens_.size(), options} {}

const TokenColumn& SequenceReader::column(std::size_t block) {
  auto found = held_.find(block);
  if (found == held_.end()) {
    while (held_tokens_ > most_held_tokens) {
      const auto stalest =
          std::ranges::min_element(held_, {}, [](const auto& entry) { return entry.second.last_use; });
      held_tokens_ -= stalest->second.column.size();
      held_.erase(stalest);
    }
    found = held_.emplace(block, HeldBlock{TokenColumn{tokens_.blocks.at(block).get()}}).first;
    held_tokens_ += found->second.column.size();
  }
  found->second.last_use = ++uses_;
  return found->second.column;
}

void SequenceReader::copy(std::uint64_t first, std::span<std::int32_t> tokens) {
  while (!tokens.empty()) {
    const auto end = std::ranges::upper_bound(tokens_.ends, first);
    const TokenColumn& source = column(static_cast<std::size_t>(end - tokens_.ends.begin()));
    const std::size_t count = std::min<std::uint64_t>(tokens.size(), *end - first);
    source.copy(source.size() - (*end - first), tokens.first(count));
    first += count;
    tokens = tokens.subspan(count);
  }
}

void SequenceReader::read(PositionRange positions, std::span<std::int32_t> inputs,
                          std::span<std::int32_t> targets) {
  if (inputs.size() != positions.count * length_ || targets.size() != inputs.size()) {
    throw InvalidArgument{"inputs and targets must each hold " + std::to_string(positions.count * length_) +
                          " tokens"};
  }
  for (std::size_t row = 0; row < positions.count; ++row) {
    const std::uint64_t first = order_.at(positions.first + row) * length_;
    copy(first, inputs.subspan(row * length_, length_));
    copy(first + 1, targets.subspan(row * length_, length_));
  }
}

}  // namespace troupe::datasets
