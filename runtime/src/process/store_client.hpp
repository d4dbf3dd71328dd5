#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "caller/object.hpp"
#include "process/rpc_client.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// Larger values go to the object store.
inline constexpr std::size_t largest_inline_value = std::size_t{64} << 10U;

/// A process's use of its node's object store. The arena stays mapped, so its pages stay warm.
class StoreClient {
 public:
  StoreClient(EventLoop& loop, RpcClient& rpc, ObjectHome& home, const Welcome& welcome);

  /// Encodes a value, into a block that lives as long as `owner` allows if it is large. Called without
  /// the lock. Throws LimitExceeded past 4 GiB, and DiskFull if there is no room anywhere.
  Payload encode(Encodable value, Address owner);

  /// Maps a block read-only, fetching it from its node if need be. Called with the lock. Returns nothing
  /// if the block is lost, and throws Timeout if the fetch goes past the deadline.
  std::optional<View> pin(const Block& block, Time deadline);

  /// Lets go of the arena, which stays mapped only while values in it are being read. Called with the lock.
  void close() { arena_ = nullptr; }

 private:
  struct Pin;
  struct MappedArena {
    Mapping writable;
    Mapping readable;
  };

  Block write_block(Encodable value, std::size_t size, Address owner);
  /// Returns whether this process had not yet written to some of that range of the arena.
  bool mark_written(std::uint64_t offset, std::size_t size);

  EventLoop& loop_;
  RpcClient& rpc_;
  ObjectHome& home_;
  TypedAddress<StoreInbox> store_;
  std::shared_ptr<const MappedArena> arena_;
  std::vector<bool> written_chunks_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace troupe::detail
