#include "process/store_client.hpp"

#include <sys/mman.h>

#include <array>

namespace troupe::detail {
namespace {

constexpr std::size_t largest_value = std::size_t{4} << 30U;
constexpr std::size_t max_references = 1'000'000;
/// A value up to this size is encoded in one pass, on the stack of whichever thread makes the call.
constexpr std::size_t one_pass_bytes = 4096;

void encode_again(Encodable value, std::span<char> room) {
  ValueWriter writer{room};
  value.write_to(writer);
  if (writer.size() != room.size()) throw InvalidArgument{"a value changed while it was being stored"};
}

constexpr std::size_t mapped_chunk_bytes = 128 << 10;

/// One call maps a large block's pages several times faster than a fault for each. It is only a hint.
void map_pages_for_writing([[maybe_unused]] std::span<char> room) {
#ifdef MADV_POPULATE_WRITE
  if (room.size() >= mapped_chunk_bytes) madvise(room.data(), room.size(), MADV_POPULATE_WRITE);
#endif
}

}  // namespace

struct StoreClient::Pin {
  Pin(std::shared_ptr<ObjectHome> home, BlockId block) : home{std::move(home)}, block{block} {}
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin() { home->note_unpin(block); }

  std::shared_ptr<ObjectHome> home;
  BlockId block;
  std::shared_ptr<const MappedArena> arena;
  Mapping file;
};

StoreClient::StoreClient(EventLoop& loop, RpcClient& rpc, ObjectHome& home, const Welcome& welcome)
    : loop_{loop}, rpc_{rpc}, home_{home}, store_{store_at(welcome.self.node)} {
  const Fd arena = open_file(welcome.arena_path, Access::ReadWrite);
  arena_ = std::make_shared<MappedArena>(MappedArena{{arena, welcome.arena_bytes, Access::ReadWrite},
                                                     {arena, welcome.arena_bytes, Access::ReadOnly}});
  written_chunks_.resize(welcome.arena_bytes / mapped_chunk_bytes + 1);
}

Payload StoreClient::encode(Encodable value, Address owner) {
  std::array<char, one_pass_bytes> room;  // NOLINT(*-member-init): only what is written is read.
  ValueWriter writer{room};
  try {
    value.write_to(writer);
  } catch (const msgpack::container_size_overflow&) {
    throw LimitExceeded{"a string or container is past the limit of 4 GiB"};
  }
  Payload payload{.references = writer.take_references()};
  if (writer.size() > largest_value) {
    throw LimitExceeded{"a value of " + std::to_string(writer.size()) + " bytes is past the limit of 4 GiB"};
  }
  if (payload.references.size() > max_references) {
    throw LimitExceeded{"a value holds more than the limit of " + std::to_string(max_references) +
                        " futures"};
  }
  for (const ObjectRef& object : payload.references) home_.check_own(object);
  // As a block, a value with device arrays has a place and can be made again, however small the rest of it
  // is.
  if (writer.size() > largest_inline_value || payload.has_device_arrays()) {
    payload.block = write_block(value, writer.size(), owner);
  } else if (writer.size() <= room.size()) {
    payload.bytes.assign(room.data(), writer.size());
  } else {
    payload.bytes.resize(writer.size());
    encode_again(value, payload.bytes);
  }
  return payload;
}

Block StoreClient::write_block(Encodable value, std::size_t size, Address owner) {
  const EventLoop::Locked locked{loop_};
  loop_.settle();  // Blocks that have just been dropped are freed first, and their pages reused.
  const std::shared_ptr<const MappedArena> arena = arena_;
  const Block block{{loop_.transport().self(), ++last_serial_}, store_.node, size};
  const BlockPlace place = rpc_.ask(store_, AllocateBlock{.block = block.id, .size = size, .owner = owner});
  // Asking for pages that are mapped already would add a quarter to the time of the copy.
  const bool has_new_pages = !place.file.empty() || mark_written(place.offset, size);
  try {
    const EventLoop::Unlocked unlocked{loop_};
    Mapping file;
    if (!place.file.empty())
      file = Mapping{open_file(place.file, Access::ReadWrite), size, Access::ReadWrite};
    const std::span room{place.file.empty() ? arena->writable.data() + place.offset : file.data(), size};
    if (has_new_pages) map_pages_for_writing(room);
    encode_again(value, room);
  } catch (...) {
    loop_.transport().send(store_, SealBlock{block.id});
    loop_.transport().send(store_, FreeBlock{block.id});
    throw;
  }
  loop_.transport().send(store_, SealBlock{block.id});
  loop_.flush();
  return block;
}

bool StoreClient::mark_written(std::uint64_t offset, std::size_t size) {
  const std::size_t first = offset / mapped_chunk_bytes;
  const std::size_t end = (offset + size) / mapped_chunk_bytes;
  bool is_new = false;
  for (std::size_t chunk = first; chunk < end; ++chunk) {
    if (!written_chunks_[chunk]) is_new = true;
    written_chunks_[chunk] = true;
  }
  return is_new;
}

std::optional<View> StoreClient::pin(const Block& block, Time deadline) {
  std::shared_ptr<const MappedArena> arena = arena_;
  BlockPlace place;
  try {
    place = rpc_.ask(store_, PinBlock{.block = block}, block.node == store_.node ? never : deadline);
  } catch (const Timeout&) {
    loop_.transport().send(store_, UnpinBlock{block.id});
    throw Timeout{"a value was still on its way from node " + troupe::to_string(block.node) +
                  " when the time was up"};
  } catch (const ObjectLost&) {
    return std::nullopt;
  }
  auto pin = std::make_shared<Pin>(home_.shared_from_this(), block.id);
  if (!place.file.empty())
    pin->file = Mapping{open_file(place.file, Access::ReadOnly), block.size, Access::ReadOnly};
  pin->arena = std::move(arena);
  const char* bytes = place.file.empty() ? pin->arena->readable.data() + place.offset : pin->file.data();
  return View{.bytes = {bytes, block.size}, .pin = std::move(pin)};
}

}  // namespace troupe::detail
