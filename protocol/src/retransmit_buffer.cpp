#include "protocol/retransmit_buffer.hpp"

#include <algorithm>

#include "protocol/frame.hpp"

namespace troupe::detail {

void RetransmitBuffer::keep(std::uint64_t offset, std::string_view frame) {
  const std::size_t before_wrap = frame.copy(&bytes_[offset % capacity], capacity - (offset % capacity));
  frame.copy(bytes_.data(), capacity, before_wrap);
  end_.store(offset + frame.size(), std::memory_order_release);
}

void RetransmitBuffer::copy(std::uint64_t begin, std::uint64_t end, std::string& into) const {
  const std::size_t before_wrap = std::min(end - begin, capacity - (begin % capacity));
  into.append(&bytes_[begin % capacity], before_wrap).append(bytes_.data(), end - begin - before_wrap);
}

std::string RetransmitBuffer::last_frames(Address process, Address peer) const {
  const std::uint64_t end = end_.load();
  const std::uint64_t first_begin = begin_.load();
  if (first_begin >= end || end - first_begin > capacity) return {};
  std::string kept;
  copy(first_begin, end, kept);
  // A process that still runs may have written over what it released meanwhile.
  const std::uint64_t begin = std::clamp(begin_.load(), first_begin, end);
  std::string frames;
  append_frame(frames, {process, peer, kind_of<DirectMark>, wire::encode(DirectMark{.offset = begin})});
  return frames.append(kept, begin - first_begin);
}

}  // namespace troupe::detail
