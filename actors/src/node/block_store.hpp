#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "listings.hpp"
#include "node/arena.hpp"
#include "node/spill_files.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

/// Whether a store passes other nodes' blocks on. A visitor's does not, since it may be far from the cluster.
enum class Relays : bool { No, Yes };

/// A node's large values. They live in one arena of shared memory; when that is full, copies from other
/// nodes are dropped and then the least recently used blocks move to files, where readers map them.
///
/// STORE-2 (pinned stays): a block that is being read or written is neither moved nor freed.
/// STORE-3 (nothing lost to a full disk): a block leaves memory only once its file is whole.
/// STORE-4 (passed on): the nodes that read a large block form a tree, in which each sends `relay_fan_out`
/// copies at most. A reader whose relay fails goes on from the block's own node.
class BlockStoreActor final : public Receiver {
 public:
  static constexpr std::size_t relay_fan_out = 2;
  static constexpr std::uint64_t smallest_relayed_block = std::uint64_t{1} << 20U;

  /// Without `spill_files`, a block that finds no room in memory is refused.
  BlockStoreActor(Transport& transport, std::span<char> memory, SpillFiles* spill_files,
                  Relays relays = Relays::Yes);

  void on_frame(const Frame& frame) override;

  void on(Address from, const AllocateBlock& message);
  void on(Address from, const SealBlock& message);
  void on(Address from, const PinBlock& message);
  void on(Address from, const UnpinBlock& message);
  void on(Address from, const FreeBlock& message);
  void on(Address from, const AdoptBlock& message);
  void on(Address from, const FreeUnadopted& message);
  void on(Address from, const SpillBlock& message);
  void on(Address from, const ReadChunk& message);
  void on(Address from, const Chunk& message);
  void on(Address from, const OfferRelay& message);
  void on(Address from, const ReadFromRelay& message);
  void on(Address from, const RelayFailed& message);
  void on(Address from, const NodeGone& message);
  void on(Address from, const AskStoreStats& message);
  void on(Address from, const ListObjects& message);

 private:
  /// A copy on its way from the block's own node, or from a relay.
  struct Transfer {
    NodeId source{};
    std::uint64_t asked = 0;
    std::uint64_t received = 0;
    std::vector<std::pair<Address, PinBlock>> readers;
    /// Other stores, and offsets that are not here yet.
    std::vector<std::pair<NodeId, std::uint64_t>> early_reads;
  };

  struct Entry {
    Block block;  ///< Its node is another one if this is a copy.
    BlockPlace place;
    Address owner;
    Address writer;  ///< Until it is sealed.
    std::map<Address, int> pins;
    std::set<NodeId> copied_to;  ///< This and the next two are for an original.
    std::vector<NodeId> relays;  ///< In the order of their offers, which makes the tree.
    std::set<NodeId> redirected;
    std::optional<Transfer> transfer;
    std::list<BlockId>::iterator recency;
    bool adopted = false;
    bool freed = false;
    bool wants_disk = false;

    [[nodiscard]] bool in_use() const { return writer || transfer || !pins.empty(); }
  };

  Entry* find(BlockId id);
  Entry& create(const Block& block);
  std::optional<std::uint64_t> make_room(std::uint64_t size);
  void spill(Entry& entry);
  std::string make_file(std::uint64_t size, const char* content);
  void release_place(Entry& entry);
  void free(Entry& entry);
  /// Removes or spills a block that waits for that, once it is not in use.
  void remove_if_done(Entry& entry);
  void pin(Entry& entry, Address reader, const PinBlock& request);
  void ask_for_chunks(Entry& entry);
  void read_from(Entry& entry, NodeId source);
  void read_from_origin(Entry& entry);
  void send_chunk(NodeId to, BlockId id, std::uint64_t offset);
  void answer_early_reads(Entry& entry, Transfer& transfer);
  void abandon_transfer(Entry& entry, const Failure& failure);
  void on_death(Address process);
  std::list<BlockId>& recency_of(const Entry& entry);

  Transport& transport_;
  Watcher watcher_;
  Relays relays_;
  std::span<char> memory_;
  Arena arena_;
  SpillFiles* spill_files_;
  std::unordered_map<BlockId, Entry> entries_;
  std::list<BlockId> copies_in_memory_;  ///< These two: least recently used first.
  std::list<BlockId> originals_in_memory_;
  StoreStats stats_;
};

}  // namespace troupe::detail
