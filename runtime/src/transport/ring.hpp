#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace troupe::detail {

/// A stream of bytes in shared memory, from one writer to one reader. Zeroed memory is an empty ring.
///
/// RING-1 (in order): the reader gets exactly the bytes written.
/// RING-2 (no lost wake): a side that has announced its sleep and then found nothing to do is reported
/// to the other side, after that side's next move, as needing a wake.
class Ring {
 public:
  static constexpr std::size_t capacity = std::size_t{128} << 10U;

  /// Writer: copies in as much as fits, and returns how much that was.
  std::size_t write(std::string_view bytes) {
    const std::uint64_t at = written_so_far_;
    if (at + bytes.size() - known_read_ > capacity) known_read_ = read_.load();
    const std::size_t count = std::min<std::size_t>(bytes.size(), capacity - (at - known_read_));
    const std::size_t before_wrap = std::min<std::size_t>(count, capacity - (at % capacity));
    std::memcpy(&bytes_[at % capacity], bytes.data(), before_wrap);
    std::memcpy(bytes_.data(), bytes.data() + before_wrap, count - before_wrap);
    written_so_far_ = at + count;
    written_.store(written_so_far_);
    return count;
  }
  /// Writer, after a write.
  bool reader_needs_wake() { return reader_asleep_.load() && reader_asleep_.exchange(false); }
  /// Writer: asks to be woken when there is room. Try the write again before sleeping.
  void await_room() { writer_asleep_.store(true); }

  /// Reader: appends all that is there, and returns whether there was any.
  bool read(std::string& into) {
    const std::uint64_t at = read_.load(std::memory_order_relaxed);
    const std::size_t count = std::min<std::size_t>(written_.load() - at, capacity);
    if (count == 0) return false;
    const std::size_t before_wrap = std::min<std::size_t>(count, capacity - (at % capacity));
    into.append(&bytes_[at % capacity], before_wrap).append(bytes_.data(), count - before_wrap);
    read_.store(at + count);
    return true;
  }
  /// Reader, after a read.
  bool writer_needs_wake() { return writer_asleep_.load() && writer_asleep_.exchange(false); }
  /// Reader: asks to be woken by the next write. Returns false if there are bytes to read already.
  bool await_bytes() {
    reader_asleep_.store(true);
    return written_.load() == read_.load(std::memory_order_relaxed);
  }
  void stop_awaiting_bytes() { reader_asleep_.store(false, std::memory_order_relaxed); }

 private:
  // One cache line for each thing that changes at its own pace.
  alignas(64) std::uint64_t written_so_far_;
  std::uint64_t known_read_;
  alignas(64) std::atomic<std::uint64_t> written_;
  alignas(64) std::atomic<std::uint64_t> read_;
  alignas(64) std::atomic<bool> reader_asleep_;
  std::atomic<bool> writer_asleep_;
  alignas(64) std::array<char, capacity> bytes_;
};

}  // namespace troupe::detail
