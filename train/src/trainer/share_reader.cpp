#include "trainer/share_reader.hpp"

#include <algorithm>

namespace troupe::train {

std::size_t padded_length(std::size_t longest, std::size_t limit) {
  return std::min(compute::round_up(std::max<std::size_t>(longest, 1), 16), limit);
}

ShareReader::ShareReader(const Samples& samples, const datasets::SequenceOptions& options,
                         datasets::PositionRange own)
    : are_examples_{samples.are_examples()},
      length_{options.length},
      own_{own},
      order_{samples.order(options)},
      text_{samples.text, options},
      examples_{samples.examples} {}

Share ShareReader::read(datasets::PositionRange batch) {
  const std::uint64_t skipped = std::min(own_.first, batch.count);
  const datasets::PositionRange own{batch.first + skipped, std::min(own_.count, batch.count - skipped)};
  if (are_examples_) return read_conversations(batch, own);
  inputs_.resize(own.count * length_);
  targets_.resize(inputs_.size());
  text_.read(own, inputs_, targets_);
  return {{inputs_, targets_}, batch.count * length_, batch.count * length_};
}

// Each rank counts the whole batch's answer tokens, so that the mean needs no exchange before the step.
Share ShareReader::read_conversations(datasets::PositionRange batch, datasets::PositionRange own) {
  std::size_t longest = 0;
  for (std::uint64_t position = own.first; position < own.first + own.count; ++position) {
    longest = std::max(longest, examples_.row(order_.at(position)).size() - 1);
  }
  const std::size_t length = padded_length(longest, length_);
  inputs_.assign(own.count * length, -1);
  targets_.assign(inputs_.size(), -1);
  Share share{{inputs_, targets_, length}};
  for (std::uint64_t position = batch.first; position < batch.first + batch.count; ++position) {
    const std::span<const std::int32_t> row = examples_.row(order_.at(position));
    const std::span<const std::int32_t> targets = row.subspan(1);
    share.inputs += targets.size();
    share.targets +=
        static_cast<std::size_t>(std::ranges::count_if(targets, [](auto token) { return token >= 0; }));
    if (position < own.first || position >= own.first + own.count) continue;
    const std::size_t start = (position - own.first) * length;
    std::ranges::transform(row.first(targets.size()), &inputs_[start],
                           [](auto token) { return token < 0 ? ~token : token; });
    std::ranges::transform(targets, &targets_[start], [](auto token) { return std::max(token, -1); });
  }
  return share;
}

}  // namespace troupe::train
