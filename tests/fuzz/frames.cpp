#include <troupe/runtime/options.hpp>

#include "listings.hpp"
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
  if constexpr (requires { typename Message::Answer; }) {
    if (frame.to == detail::Address{}) {
      decode_and_encode<typename Message::Answer>(frame.body);
      return;
    }
  }
  decode_and_encode<Message>(frame.body);
}

template <class... Messages>
constexpr auto decoders_of(detail::Numbered<Messages...> /*protocol*/) {
  return std::array{&decode_frame<Messages>...};
}

}  // namespace

void frames(std::string_view input) {
  constexpr auto decoders = decoders_of(detail::Protocol{});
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
