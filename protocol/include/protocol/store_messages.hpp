#pragma once

// The object store's messages: from its node's processes, and between the stores of different nodes.

#include <troupe/runtime/cluster_info.hpp>

#include <cstdint>
#include <string>
#include <string_view>

#include "protocol/rpc.hpp"

namespace troupe::detail {

struct BlockPlace {
  std::uint64_t offset = 0;  ///< In the arena.
  std::string file;          ///< In place of the offset, for a block on disk.
};
/// The block stays where it is until SealBlock.
struct AllocateBlock {
  using Response = BlockPlace;
  Ticket ticket{};
  BlockId block;
  std::uint64_t size = 0;
  Address owner;  ///< The block goes when this process does.
};
struct SealBlock {
  BlockId block;
};
/// Fails with ObjectLost if no copy is left.
struct PinBlock {
  using Response = BlockPlace;
  Ticket ticket{};
  Block block;
};
struct UnpinBlock {
  BlockId block;
};
struct FreeBlock {
  BlockId block;
};
/// From the owner of a block that a worker wrote, once the worker's answer has told it of the block.
struct AdoptBlock {
  BlockId block;
};

/// Sent by an owner once it has received a dead worker's last message. Frees the blocks that the worker wrote
/// for this owner but never reported.
struct FreeUnadopted {
  Address writer;
};

struct SpillBlock {
  BlockId block;
};
struct ReadChunk {
  BlockId block;
  std::uint64_t offset = 0;
};
/// Empty if the block is gone.
struct Chunk {
  BlockId block;
  std::uint64_t offset = 0;
  std::string_view bytes;
};
/// From a store that starts to read a large block, to the block's own store: others may read it from here.
struct OfferRelay {
  BlockId block;
};

/// An answer to OfferRelay. The block's own store then ignores the reader's ReadChunk, until a RelayFailed.
struct ReadFromRelay {
  BlockId block;
  NodeId relay{};
};

struct RelayFailed {
  BlockId block;
};

struct AskStoreStats {
  using Response = StoreStats;
  Ticket ticket{};
};

}  // namespace troupe::detail
