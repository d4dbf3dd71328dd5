#include "zero/host_collective.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <array>

namespace troupe::train {

HostCollective::HostCollective(compute::Device& device, compute::Collective& collective)
    : device_{device}, collective_{collective}, gathered_{device.make_event()} {}

std::span<const std::int32_t> HostCollective::gather_words(std::span<const std::int32_t> own) {
  constexpr auto stream = compute::Stream::Collective;
  const std::size_t ranks = collective_.world().value;
  if (const std::size_t bytes = ranks * own.size_bytes(); bytes > on_host_.bytes()) {
    on_device_ = device_.allocate(bytes, compute::Memory::Device);
    on_host_ = device_.allocate(bytes, compute::Memory::Host);
  }
  const compute::Tensor all = on_device_.tensor(compute::DType::I32, ranks, own.size());
  const compute::Tensor staged = on_host_.tensor(compute::DType::I32, ranks, own.size());
  std::ranges::copy(own, staged.elements<std::int32_t>().begin());
  device_.copy(stream, staged.slice(0, own.size()), collective_.shard_of(all));
  collective_.all_gather(collective_.shard_of(all), all);
  device_.copy(stream, all, staged);
  device_.record(stream, gathered_);
  collective_.synchronize(gathered_);
  return staged.elements<const std::int32_t>();
}

bool HostCollective::any(bool own) { return std::ranges::max(gather_words(std::array{own ? 1 : 0})) != 0; }

std::vector<std::string> HostCollective::gather(std::string_view text) {
  if (text.size() > INT32_MAX) throw LimitExceeded{"a text that ranks exchange must be below 2 GiB"};
  std::vector<std::string> texts;
  texts.reserve(collective_.world().value);
  std::size_t words = 1;
  for (const std::int32_t size : gather_words(std::array{static_cast<std::int32_t>(text.size())})) {
    words = std::max(words, texts.emplace_back(size, '\0').size() / sizeof(std::int32_t) + 1);
  }
  std::vector<std::int32_t> own(words);
  std::ranges::copy(text, reinterpret_cast<char*>(own.data()));
  const std::span<const std::int32_t> all = gather_words(own);
  for (std::size_t rank = 0; rank < texts.size(); ++rank) {
    std::copy_n(reinterpret_cast<const char*>(&all[rank * words]), texts[rank].size(), texts[rank].begin());
  }
  return texts;
}

}  // namespace troupe::train
