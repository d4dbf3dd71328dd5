// The stores of many nodes, which all read one large block.

#include <catch2/catch.hpp>
#include <deque>
#include <map>

#include "node/block_store.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t relayed_bytes = (std::size_t{6} << 20U) + 1;

/// Frames arrive in the order sent. The block is node 1's.
class Stores {
 public:
  explicit Stores(std::uint32_t readers, Relays relays = Relays::Yes) {
    for (std::uint32_t node = 1; node <= readers + 1; ++node)
      nodes_.try_emplace(NodeId{node}, *this, NodeId{node}, relays);
    std::string& original = nodes_.at(head_node).memory;
    for (std::size_t i = 0; i < relayed_bytes; i += 1000) original[i] = static_cast<char>(i / 1000);
    tell(head_node, AllocateBlock{.block = block_.id, .size = block_.size});
    tell(head_node, SealBlock{block_.id});
    run();
    answered_.clear();
  }

  template <class Message>
  void tell(NodeId node, const Message& message) {
    append_frame(frames_.emplace_back(),
                 {{node, Slot::FirstProcess}, store_at(node), kind_of<Message>, wire::encode(message)});
  }

  void read_everywhere() {
    for (const auto& [id, node] : nodes_) {
      if (id != head_node) tell(id, PinBlock{.block = block_});
    }
  }
  void read_at(NodeId node) { tell(node, PinBlock{.block = block_}); }
  void unpin_at(NodeId node) { tell(node, UnpinBlock{block_.id}); }
  void free_at(NodeId node) { tell(node, FreeBlock{block_.id}); }

  void lose(NodeId lost) {
    nodes_.erase(lost);
    for (const auto& [id, node] : nodes_) tell(id, NodeGone{lost});
  }

  void run(std::size_t max_frames = SIZE_MAX) {
    for (; max_frames > 0 && !frames_.empty(); --max_frames, frames_.pop_front()) {
      std::string_view bytes = frames_.front();
      const Frame frame = *take_frame(bytes);
      // As a router does.
      if (!nodes_.contains(frame.to.node) && is_any_of<ReadChunk>(frame))
        tell(frame.from.node, NodeGone{frame.to.node});
      if (!nodes_.contains(frame.to.node) || !nodes_.contains(frame.from.node)) continue;
      if (is_any_of<Chunk>(frame)) sent_[frame.from.node] += wire::decode<Chunk>(frame.body).bytes.size();
      if (is_any_of<Reply>(frame)) answered_[frame.to.node] = wire::decode<Reply>(frame.body);
      if (frame.to.slot == Slot::Store) nodes_.at(frame.to.node).store.on_frame(frame);
    }
  }

  [[nodiscard]] double copies_sent_by(NodeId node) {
    return static_cast<double>(sent_[node]) / relayed_bytes;
  }
  [[nodiscard]] std::size_t whole_copies() const {
    return std::ranges::count_if(answered_, [&](const auto& answer) {
      return !answer.second.failure && nodes_.at(answer.first).memory == nodes_.at(head_node).memory;
    });
  }
  [[nodiscard]] std::size_t refusals() const {
    return std::ranges::count_if(answered_,
                                 [](const auto& answer) { return answer.second.failure.has_value(); });
  }
  [[nodiscard]] std::uint64_t blocks_at(NodeId node) {
    tell(node, AskStoreStats{});
    run();
    return wire::decode<StoreStats>(answered_.at(node).answer).blocks;
  }

 private:
  struct StoreNode final : Transport {
    StoreNode(Stores& stores, NodeId id, Relays relays)
        : Transport{store_at(id)}, stores{stores}, store{*this, memory, nullptr, relays} {}
    void transmit(const Frame& frame) override { append_frame(stores.frames_.emplace_back(), frame); }

    Stores& stores;
    std::string memory = std::string(relayed_bytes + Arena::page, '\0');
    BlockStoreActor store;
  };

  const Block block_{{{head_node, Slot::FirstProcess}, 1}, head_node, relayed_bytes};
  std::map<NodeId, StoreNode> nodes_;
  std::deque<std::string> frames_;
  std::map<NodeId, std::size_t> sent_;
  std::map<NodeId, Reply> answered_;
};

TEST_CASE("twenty readers of a large block cost no node more than two copies", "[STORE-4]") {
  Stores stores{20};
  if (GENERATE(true, false)) {
    stores.read_everywhere();
    stores.run();
  } else {
    for (std::uint32_t node = 2; node <= 21; ++node) {
      stores.read_at(NodeId{node});
      stores.run();
    }
  }
  CHECK(stores.whole_copies() == 20);
  for (std::uint32_t node = 1; node <= 21; ++node) CHECK(stores.copies_sent_by(NodeId{node}) <= 2);

  stores.free_at(head_node);
  stores.run();
  for (std::uint32_t node = 2; node <= 21; ++node) {
    stores.unpin_at(NodeId{node});
    CHECK(stores.blocks_at(NodeId{node}) == 0);
  }
}

TEST_CASE("readers whose relay is lost go on from the block's own node", "[STORE-4]") {
  Stores stores{7};
  stores.read_everywhere();
  stores.run(GENERATE(10U, 60U, 110U, 140U));
  stores.lose(NodeId{2});
  stores.run();
  CHECK(stores.whole_copies() == 6);
}

TEST_CASE("a relay that has dropped its copy costs no reader the block", "[STORE-4]") {
  Stores stores{3};
  stores.read_at(NodeId{2});
  stores.read_at(NodeId{3});
  stores.run();
  stores.unpin_at(NodeId{2});
  stores.free_at(NodeId{2});
  stores.read_at(NodeId{4});
  stores.run();
  CHECK(stores.whole_copies() == 3);
  CHECK(stores.copies_sent_by(head_node) == 3);
}

TEST_CASE("when a block goes while it is being passed on, every reader is told", "[STORE-4]") {
  Stores stores{7};
  stores.read_everywhere();
  stores.run(60);
  GENERATE(true, false) ? stores.lose(head_node) : stores.free_at(head_node);
  stores.run();
  CHECK(stores.refusals() == 7);
}

TEST_CASE("a former reader of a relay is told that a block has been freed", "[STORE-4]") {
  Stores stores{3};
  stores.read_everywhere();
  stores.read_at(head_node);  // This keeps the freed block's record.
  stores.run();
  stores.unpin_at(NodeId{4});
  stores.free_at(head_node);
  stores.run();
  stores.read_at(NodeId{4});
  stores.run();
  CHECK(stores.refusals() == 1);
}

TEST_CASE("a store that offers no relay, as in the first release, reads from the block's own node") {
  Stores stores{4, Relays::No};
  stores.read_everywhere();
  stores.run();
  CHECK(stores.whole_copies() == 4);
  CHECK(stores.copies_sent_by(head_node) == 4);
}

}  // namespace
}  // namespace troupe::detail
