#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "protocol/address.hpp"

namespace troupe::detail {

/// The frames that a process has sent over a direct connection and that are not yet acknowledged. They lie in
/// memory that it shares with its node, which sends them again when the process ends. Zeroed memory is empty.
class RetransmitBuffer {
 public:
  static constexpr std::size_t capacity = std::size_t{256} << 10U;

  /// `offset` is where the kept frames end, or has been released. The frame must fit.
  void keep(std::uint64_t offset, std::string_view frame);
  void release_before(std::uint64_t offset) { begin_.store(offset, std::memory_order_release); }
  void copy(std::uint64_t begin, std::uint64_t end, std::string& into) const;

  /// For the node: a mark and all that is kept, or nothing. The process may have died at any instruction, or
  /// may still run.
  [[nodiscard]] std::string last_frames(Address process, Address peer) const;

 private:
  std::atomic<std::uint64_t> begin_;
  std::atomic<std::uint64_t> end_;
  std::array<char, capacity> bytes_;
};

}  // namespace troupe::detail
