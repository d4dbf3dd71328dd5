// Instrument: protocol/src/*.cpp
// Instrument: actors/src/node/{block_store,link,spill_files}.cpp

#include <troupe/runtime/options.hpp>

#include "listings.hpp"
#include "monitoring/requests.hpp"
#include "node/block_store.hpp"
#include "node/link.hpp"
#include "protocol/frame.hpp"
#include "targets.hpp"

namespace troupe::fuzz {
namespace {

namespace wire = detail::wire;

template <class Message>
void decode_and_encode(std::string_view body) {
  // Mutation rarely hits on a message's exact length, so whatever message the body begins is tried first.
  const std::string padded = std::string{body} + std::string(1024, '\0');
  std::string_view rest = padded;
  Message message{};
  wire::get(rest, message);
  const std::string encoded = wire::encode(message);
  insist(encoded.size() + rest.size() <= padded.size(), "a message does not grow by being passed on");
  insist(wire::encode(wire::decode<Message>(encoded)) == encoded, "a message survives being passed on");
  wire::decode<Message>(body);
}

/// A frame addressed to nobody holds the answer to its kind of message, as the body of a Reply would.
template <class Message>
void decode_frame(const detail::Frame& frame) {
  if constexpr (requires { typename Message::Response; }) {
    if (frame.to == detail::Address{}) {
      decode_and_encode<typename Message::Response>(frame.body);
      return;
    }
  }
  decode_and_encode<Message>(frame.body);
}

template <class... Messages>
constexpr auto decoders_of(detail::Numbered<Messages...> /*protocol*/) {
  return std::array{&decode_frame<Messages>...};
}

/// Node 2, with its end of a link and its store. It has sent some frames, holds block 1, and is reading block
/// 2 from node 3.
class LinkedNode final : private detail::LinkSockets, private detail::Transport {
 public:
  LinkedNode() : Transport{detail::store_at(self_node)} {
    const detail::Address process{self_node, detail::Slot::FirstProcess};
    store_.on(process, detail::AllocateBlock{.block = {.serial = 1}, .size = block_bytes});
    store_.on(process, detail::SealBlock{{.serial = 1}});
    store_.on(process, detail::PinBlock{.block = {{.serial = 2}, NodeId{3}, block_bytes}});
    reconnect();
  }

  /// A frame from nobody moves the link to a new connection.
  void take(const detail::Frame& frame) {
    if (!frame.from) {
      reconnect();
    } else if (link_.receive(connection_, frame)) {
      insist(!detail::is_any_of<detail::LinkStart, detail::LinkAck>(frame), "a link keeps its own frames");
      detail::dispatch<detail::OfferRelay, detail::ReadFromRelay, detail::RelayFailed, detail::ReadChunk,
                       detail::Chunk, detail::NodeGone>(frame, store_);
    }
    link_.on_read_ended();
    insist(link_.queued() <= sent_, "a link queues no more than it was given");
    insist(link_.stuck_at().value_or(0) <= sent_, "a link counts no more as acknowledged than it was given");
  }

 private:
  static constexpr NodeId self_node{2};
  static constexpr std::size_t block_bytes = 64;

  void reconnect() { link_.add_connection(detail::next_id(connection_), detail::Resumes::Yes); }
  void write(detail::ConnectionId /*connection*/, std::string_view /*bytes*/) override {}
  void hang_up(detail::ConnectionId /*connection*/) override {}
  void transmit(const detail::Frame& frame) override {
    std::string bytes;
    detail::append_frame(bytes, frame);
    sent_ += bytes.size();
    link_.send(std::move(bytes));
  }

  std::string memory_ = std::string(2 * detail::Arena::page, '\0');
  detail::Link link_{*this, self_node, NodeId{3}};
  detail::BlockStoreActor store_{*this, memory_, nullptr};
  detail::ConnectionId connection_{};
  std::uint64_t sent_ = 0;
};

/// A stream that begins as a link's does is also acted on.
void run_as_link(std::string_view stream) {
  std::optional<detail::Frame> frame = detail::take_frame(stream);
  if (!frame || !detail::is_any_of<detail::LinkStart>(*frame)) return;
  for (LinkedNode node; frame; frame = detail::take_frame(stream)) node.take(*frame);
}

}  // namespace

void frames(std::string_view input) {
  constexpr auto decoders = decoders_of(detail::Protocol{});
  run_as_link(input);
  std::string again;
  std::string_view rest = input;
  while (const std::optional<detail::Frame> frame = detail::take_frame(rest)) {
    const auto kind = static_cast<std::size_t>(frame->kind);
    if (kind < decoders.size()) decoders.at(kind)(*frame);
    detail::append_frame(again, *frame);
  }
  insist(again + std::string{rest} == input, "the frames and the rest are the stream");
}

}  // namespace troupe::fuzz
