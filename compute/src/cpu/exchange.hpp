#pragma once

#include <troupe/compute/collective.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace troupe::compute {

/// One rank's mapping of a group's memory. Ranks move in rounds: each fills its outbox and calls
/// `barrier`, and may then read every inbox until it calls `barrier` again.
///
/// EXCHANGE-1 (no overwrite): rounds alternate between two boxes per rank. A rank refills a box only
/// after a later barrier, at which every other rank had finished reading it.
/// EXCHANGE-2 (absence is seen): a rank holds a lock on its byte of the file for as long as it is a
/// member. The kernel drops the lock however the rank ends.
class Exchange {
 public:
  static constexpr std::size_t box_bytes = std::size_t{512} << 10U;

  /// Sizes and labels a new, empty file, and returns the address at which others can open it.
  static std::string prepare(int descriptor, WorldSize world);

  Exchange(const std::string& address, Rank rank, std::chrono::milliseconds timeout);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() = default;

  [[nodiscard]] WorldSize world() const { return world_; }
  [[nodiscard]] std::byte* outbox() const { return box(rank_.value, round_ + 1); }
  [[nodiscard]] const std::byte* inbox(std::size_t sender) const { return box(sender, round_); }

  /// Waits for every rank to fill its outbox. Throws PeerLost for one that has left or is late, and
  /// InvalidArgument for one that came with another `tag`.
  void barrier(std::uint64_t tag);

 private:
  struct RankHeader;
  struct OpenFile {
    explicit OpenFile(int number) : descriptor{number} {}
    OpenFile(const OpenFile&) = delete;
    OpenFile& operator=(const OpenFile&) = delete;
    ~OpenFile();
    int descriptor;
  };

  [[nodiscard]] RankHeader& header_of(std::size_t rank) const;
  [[nodiscard]] std::byte* box(std::size_t rank, std::uint32_t round) const;
  [[nodiscard]] bool has_left(std::size_t rank) const;
  void wait_for(std::size_t rank, std::chrono::steady_clock::time_point start) const;

  OpenFile file_;
  Buffer mapping_;
  std::byte* memory_ = nullptr;
  Rank rank_;
  WorldSize world_;
  std::chrono::milliseconds timeout_;
  std::uint32_t round_ = 0;
  bool broken_ = false;
};

}  // namespace troupe::compute
