#include <troupe/runtime/detail/codec.hpp>
#include <troupe/runtime/detail/type_text.hpp>
#include <troupe/runtime/error.hpp>

#include <array>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "caller/object.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t deepest_nesting = 128;

// An array is a msgpack ext 32 whose body is: element tag, padding length, padding, elements.
constexpr std::int8_t array_extension = 1;
constexpr std::size_t extension_header_bytes = 6;
constexpr std::size_t array_alignment = 64;

thread_local ValueWriter* active_writer = nullptr;
thread_local ValueReader* active_reader = nullptr;

bool refer_to_bytes(msgpack::type::object_type /*type*/, std::size_t /*size*/, void* /*user*/) {
  return true;
}

/// The commonest argument and result, read without the parser's three allocations.
std::optional<std::uint64_t> small_integer(std::string_view bytes) {
  if (bytes.empty()) return std::nullopt;
  const auto head = static_cast<unsigned char>(bytes.front());
  const bool fixed = head < 0x80 && bytes.size() == 1;
  const bool sized = head >= 0xcc && head <= 0xcf && bytes.size() == 1 + (std::size_t{1} << (head - 0xccU));
  if (!fixed && !sized) return std::nullopt;
  std::uint64_t value = fixed ? head : 0;
  for (const char byte : bytes.substr(1)) value = (value << 8U) | static_cast<unsigned char>(byte);
  return value;
}

msgpack::object parse(std::string_view bytes, msgpack::zone& zone) {
  const std::size_t most = bytes.size();
  try {
    return msgpack::unpack(zone, bytes.data(), bytes.size(), &refer_to_bytes, nullptr,
                           msgpack::unpack_limit{most, most, most, most, most, deepest_nesting});
  } catch (const msgpack::depth_size_overflow&) {
    throw LimitExceeded{"a value is nested deeper than the limit of " + std::to_string(deepest_nesting) +
                        " levels"};
  } catch (const msgpack::unpack_error& error) {
    throw InvalidData{std::string{"a value is not valid msgpack: "} + error.what()};
  }
}

}  // namespace

ValueWriter::ValueWriter(std::span<char> room) : room_{room}, outer_{std::exchange(active_writer, this)} {}

ValueWriter::~ValueWriter() { active_writer = outer_; }

ValueWriter& ValueWriter::current() {
  if (active_writer == nullptr) {
    throw InvalidArgument{"a Future, Actor or Array can be packed only as part of a call, a result or a put"};
  }
  return *active_writer;
}

void ValueWriter::write_array(std::span<const std::byte> elements, std::uint8_t element_tag) {
  const std::span<char> room = reserve_array(elements.size(), element_tag);
  if (!room.empty()) std::memcpy(room.data(), elements.data(), room.size());
}

std::span<char> ValueWriter::reserve_array(std::size_t bytes, std::uint8_t element_tag) {
  std::array<char, 2 + array_alignment> prefix{};
  if (bytes > std::numeric_limits<std::uint32_t>::max() - prefix.size()) {
    throw LimitExceeded{"an array of " + std::to_string(bytes) + " bytes is past the limit of 4 GiB"};
  }
  const std::size_t padding = -(size_ + extension_header_bytes + 2) % array_alignment;
  const auto body = static_cast<std::uint32_t>(2 + padding + bytes);
  const std::array<std::uint8_t, extension_header_bytes> header{0xc9,
                                                                static_cast<std::uint8_t>(body >> 24U),
                                                                static_cast<std::uint8_t>(body >> 16U),
                                                                static_cast<std::uint8_t>(body >> 8U),
                                                                static_cast<std::uint8_t>(body),
                                                                array_extension};
  prefix[0] = static_cast<char>(element_tag);
  prefix[1] = static_cast<char>(padding);
  write(reinterpret_cast<const char*>(header.data()), header.size());
  write(prefix.data(), 2 + padding);
  size_ += bytes;
  return size_ <= room_.size() ? room_.subspan(size_ - bytes, bytes) : std::span<char>{};
}

void ValueWriter::write_reference(const ObjectRef& object) {
  msgpack::packer<ValueWriter> packer{*this};
  if (!object) {
    packer.pack_nil();
    return;
  }
  packer.pack(references_.size());
  references_.push_back(object);
}

ValueReader::ValueReader(const View& view)
    : view_{view}, zone_{small_integer(view.bytes) ? nullptr : std::make_unique<msgpack::zone>(512)} {
  root_ = zone_ ? parse(view.bytes, *zone_) : msgpack::object{*small_integer(view.bytes)};
  outer_ = std::exchange(active_reader, this);
}

ValueReader::~ValueReader() {
  active_reader = outer_;
  // In two steps, because clang's analyzer takes `delete` with the zone's own operator for two frees.
  if (msgpack::zone* zone = zone_.release()) {
    std::destroy_at(zone);
    msgpack::zone::operator delete(zone);
  }
}

ValueReader::Paused::Paused() : reader_{std::exchange(active_reader, nullptr)} {}

ValueReader::Paused::~Paused() { active_reader = reader_; }

ValueReader& ValueReader::current() {
  if (active_reader == nullptr) {
    throw InvalidArgument{"a Future, Actor or Array can be unpacked only from an argument or a future"};
  }
  return *active_reader;
}

ObjectRef ValueReader::reference(const msgpack::object& packed) const {
  if (packed.is_nil()) return nullptr;
  const auto index = packed.as<std::size_t>();
  if (index >= view_.references.size()) throw msgpack::type_error{};
  return view_.references[index];
}

std::span<const std::byte> ValueReader::array(const msgpack::object& packed, std::uint8_t element_tag) {
  if (packed.type != msgpack::type::EXT || packed.via.ext.type() != array_extension)
    throw msgpack::type_error{};
  const std::span body{reinterpret_cast<const std::byte*>(packed.via.ext.data()), packed.via.ext.size};
  if (body.size() < 2 || body[0] != std::byte{element_tag}) throw msgpack::type_error{};
  const std::size_t start = 2 + std::to_integer<std::size_t>(body[1]);
  if (start > body.size()) throw msgpack::type_error{};
  return body.subspan(start);
}

void Encodable::pack_nil(ValueWriter& writer, const void* /*erased*/) {
  msgpack::packer<ValueWriter>{writer}.pack_nil();
}

/// A kernel that fails after its task has returned loses the array each time.
View read_again(const View& view, const ObjectLost& loss) {
  constexpr int max_rebuilds = 3;
  const int losses = view.read_again->earlier_losses + 1;
  if (losses > max_rebuilds)
    throw ObjectLost{std::string{loss.what()} + ". It has been made again three times"};
  View again = view.read_again->read(loss.what());
  if (again.read_again)
    again.read_again = std::make_shared<ReadAgain>(ReadAgain{again.read_again->read, losses});
  return again;
}

#define TROUPE_DEFINE_CODEC(T)                             \
  template void pack_erased<T>(ValueWriter&, const void*); \
  template T decode<T>(const View&);
TROUPE_FOR_COMMON_TYPES(TROUPE_DEFINE_CODEC)
#undef TROUPE_DEFINE_CODEC

void throw_not_a(const std::type_info& wanted) {
  throw TypeMismatch{"a value cannot be read as " + type_name(wanted)};
}

}  // namespace troupe::detail
