#include "protocol/frame.hpp"

namespace troupe::detail {
namespace {

struct FrameHeader {
  std::uint32_t body_size;
  Kind kind;
  Address from;
  Address to;
};
static_assert(std::has_unique_object_representations_v<FrameHeader>);

[[noreturn]] void throw_oversized(std::size_t size, std::size_t limit) {
  throw LimitExceeded{"a message of " + std::to_string(size) + " bytes is past the limit of " +
                      std::to_string(limit)};
}

}  // namespace

std::size_t size_of(const Frame& frame) { return sizeof(FrameHeader) + frame.body.size(); }

void append_frame(std::string& stream, const Frame& frame) {
  if (frame.body.size() > largest_frame) throw_oversized(frame.body.size(), largest_frame);
  const FrameHeader header{static_cast<std::uint32_t>(frame.body.size()), frame.kind, frame.from, frame.to};
  stream.append(reinterpret_cast<const char*>(&header), sizeof header);
  stream.append(frame.body);
}

std::optional<Frame> take_frame(std::string_view& stream, std::size_t limit) {
  FrameHeader header{};
  if (stream.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, stream.data(), sizeof header);
  if (header.body_size > limit) throw_oversized(header.body_size, limit);
  if (stream.size() - sizeof header < header.body_size) return std::nullopt;
  const Frame frame{header.from, header.to, header.kind, stream.substr(sizeof header, header.body_size)};
  stream.remove_prefix(sizeof header + header.body_size);
  return frame;
}

}  // namespace troupe::detail
