#include "node/block_store.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "system/posix.hpp"

#include "system/bytes_text.hpp"

namespace troupe::detail {
namespace {

constexpr std::uint64_t chunk_bytes = std::uint64_t{512} << 10U;
constexpr std::uint64_t bytes_in_flight = 8 * chunk_bytes;

Failure block_lost() { return {ErrorCode::ObjectLost, "no copy of the block is left"}; }

/// A block's bytes, wherever they are.
struct BlockBytes {
  BlockBytes(const BlockPlace& place, std::uint64_t size, std::span<char> memory) {
    if (!place.file.empty())
      file = Mapping{open_file(place.file, Access::ReadWrite), size, Access::ReadWrite};
    bytes = place.file.empty() ? memory.subspan(place.offset, size) : std::span{file.data(), size};
  }
  Mapping file;
  std::span<char> bytes;
};

}  // namespace

BlockStoreActor::BlockStoreActor(Transport& transport, std::span<char> memory, SpillFiles* spill_files,
                                 Relays relays)
    : transport_{transport},
      watcher_{transport},
      relays_{relays},
      memory_{memory},
      arena_{memory.size()},
      spill_files_{spill_files},
      stats_{.capacity_bytes = memory.size()} {}

void BlockStoreActor::on_frame(const Frame& frame) {
  dispatch(StoreInbox{}, frame, *this);
  for (const ProcessGone& gone : watcher_.deaths_in(frame)) on_death(gone.process);
}

BlockStoreActor::Entry* BlockStoreActor::find(BlockId id) {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

std::list<BlockId>& BlockStoreActor::recency_of(const Entry& entry) {
  return entry.block.node == transport_.self().node ? originals_in_memory_ : copies_in_memory_;
}

BlockStoreActor::Entry& BlockStoreActor::create(const Block& block) {
  Entry entry{.block = block};
  try {
    if (const std::optional<std::uint64_t> offset = make_room(block.size)) {
      entry.place.offset = *offset;
      entry.recency = recency_of(entry).insert(recency_of(entry).end(), block.id);
      stats_.memory_bytes += block.size;
    } else {
      entry.place.file = make_file(block.size, nullptr);
    }
  } catch (const Error& error) {
    throw Error{
        error.code(),
        fmt::format("the store of node {} has no room for {} ({} of {} are in use), and {}",
                    troupe::to_string(transport_.self().node), bytes_text(block.size),
                    bytes_text(stats_.memory_bytes), bytes_text(stats_.capacity_bytes), error.what())};
  }
  return entries_[block.id] = std::move(entry);
}

std::optional<std::uint64_t> BlockStoreActor::make_room(std::uint64_t size) {
  std::optional<std::uint64_t> offset = arena_.allocate(size);
  if (size > memory_.size()) return offset;
  for (std::list<BlockId>* blocks : {&copies_in_memory_, &originals_in_memory_}) {
    for (auto next = blocks->begin(); !offset && next != blocks->end();) {
      Entry& entry = *find(*next++);
      if (entry.in_use()) continue;
      if (blocks == &copies_in_memory_) {
        free(entry);
      } else {
        spill(entry);
      }
      offset = arena_.allocate(size);
    }
  }
  return offset;
}

void BlockStoreActor::spill(Entry& entry) {
  std::string file = make_file(entry.block.size, &memory_[entry.place.offset]);
  release_place(entry);
  entry.place = {.file = std::move(file)};
}

std::string BlockStoreActor::make_file(std::uint64_t size, const char* content) {
  if (spill_files_ == nullptr) throw DiskFull{"it has nowhere to spill to"};
  std::string path = spill_files_->make(size, content);
  stats_.spilled_bytes += size;
  return path;
}

void BlockStoreActor::release_place(Entry& entry) {
  if (entry.place.file.empty()) {
    arena_.free(entry.place.offset, entry.block.size);
    recency_of(entry).erase(entry.recency);
    stats_.memory_bytes -= entry.block.size;
  } else {
    spill_files_->remove(entry.place.file);
    stats_.spilled_bytes -= entry.block.size;
  }
}

void BlockStoreActor::free(Entry& entry) {
  entry.freed = true;
  entry.redirected.clear();
  for (const NodeId node : std::exchange(entry.copied_to, {}))
    transport_.send(store_at(node), FreeBlock{entry.block.id});
  remove_if_done(entry);
}

void BlockStoreActor::remove_if_done(Entry& entry) {
  if (entry.in_use()) return;
  if (entry.freed) {
    release_place(entry);
    entries_.erase(BlockId{entry.block.id});
  } else if (std::exchange(entry.wants_disk, false) && entry.place.file.empty()) {
    try {
      spill(entry);
    } catch (const Error&) {  // NOLINT(*-empty-catch): a full disk is reported once the store is full too.
    }
  }
}

void BlockStoreActor::on(Address from, const AllocateBlock& message) {
  try {
    Entry& entry = create({message.block, transport_.self().node, message.size});
    entry.owner = message.owner;
    entry.writer = from;
    watcher_.watch(from);
    watcher_.watch(message.owner);
    transport_.answer(from, message, entry.place);
  } catch (const Error& error) {
    transport_.refuse(from, message.ticket, Failure::of(error));
  }
}

void BlockStoreActor::on(Address /*from*/, const SealBlock& message) {
  if (Entry* entry = find(message.block)) {
    entry->writer = {};
    remove_if_done(*entry);
  }
}

void BlockStoreActor::pin(Entry& entry, Address reader, const PinBlock& request) {
  ++entry.pins[reader];
  watcher_.watch(reader);
  if (entry.place.file.empty())
    recency_of(entry).splice(recency_of(entry).end(), recency_of(entry), entry.recency);
  transport_.answer(reader, request, entry.place);
}

void BlockStoreActor::on(Address from, const PinBlock& message) {
  Entry* entry = find(message.block.id);
  if (entry != nullptr && !entry->place.file.empty() && access(entry->place.file.c_str(), F_OK) != 0) {
    // A cleaner has removed a file that was not held open. A copy is fetched again, once nobody reads it.
    const bool is_copy = entry->block.node != transport_.self().node;
    if (is_copy && entry->in_use()) {
      transport_.refuse(from, message.ticket,
                        {ErrorCode::Io, "a spilled copy of a value was removed while in use"});
      return;
    }
    free(*entry);
    entry = nullptr;
  }
  if (entry == nullptr) {
    try {
      if (message.block.node == transport_.self().node) block_lost().raise();
      entry = &create(message.block);
    } catch (const Error& error) {
      transport_.refuse(from, message.ticket, Failure::of(error));
      return;
    }
    entry->transfer = Transfer{};
    if (relays_ == Relays::Yes && message.block.size >= smallest_relayed_block) {
      transport_.send(store_at(message.block.node), OfferRelay{message.block.id});
    }
    read_from(*entry, message.block.node);
  }
  if (entry->transfer) {
    entry->transfer->readers.emplace_back(from, message);
  } else {
    pin(*entry, from, message);
  }
}

void BlockStoreActor::on(Address from, const UnpinBlock& message) {
  Entry* entry = find(message.block);
  if (entry == nullptr) return;
  if (entry->transfer) {  // The reader has stopped waiting.
    auto& readers = entry->transfer->readers;
    const auto waiting = std::ranges::find(readers, from, [](const auto& reader) { return reader.first; });
    if (waiting != readers.end()) readers.erase(waiting);
  }
  if (const auto held = entry->pins.find(from); held != entry->pins.end() && --held->second == 0)
    entry->pins.erase(held);
  remove_if_done(*entry);
}

void BlockStoreActor::on(Address /*from*/, const FreeBlock& message) {
  if (Entry* entry = find(message.block)) free(*entry);
}

void BlockStoreActor::on(Address /*from*/, const AdoptBlock& message) {
  if (Entry* entry = find(message.block)) entry->adopted = true;
}

void BlockStoreActor::on(Address from, const FreeUnadopted& message) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = (next++)->second;
    if (entry.owner == from && entry.block.id.owner == message.writer && !entry.adopted) free(entry);
  }
}

void BlockStoreActor::on(Address /*from*/, const SpillBlock& message) {
  if (Entry* entry = find(message.block)) {
    entry->wants_disk = true;
    remove_if_done(*entry);
  }
}

void BlockStoreActor::ask_for_chunks(Entry& entry) {
  Transfer& transfer = *entry.transfer;
  for (; transfer.asked < std::min(entry.block.size, transfer.received + bytes_in_flight);
       transfer.asked += chunk_bytes) {
    transport_.send(store_at(transfer.source), ReadChunk{entry.block.id, transfer.asked});
  }
}

void BlockStoreActor::read_from(Entry& entry, NodeId source) {
  entry.transfer->source = source;
  entry.transfer->asked = entry.transfer->received;
  ask_for_chunks(entry);
}

void BlockStoreActor::read_from_origin(Entry& entry) {
  transport_.send(store_at(entry.block.node), RelayFailed{entry.block.id});
  read_from(entry, entry.block.node);
}

void BlockStoreActor::on(Address from, const OfferRelay& message) {
  Entry* entry = find(message.block);
  if (entry == nullptr || entry->freed) return;  // Its ReadChunk will be told.
  entry->copied_to.insert(from.node);
  // A node that reads again keeps its place, so that no two can wait for each other.
  const std::size_t place = std::ranges::find(entry->relays, from.node) - entry->relays.begin();
  if (place == entry->relays.size()) entry->relays.push_back(from.node);
  if (place < relay_fan_out) return;
  entry->redirected.insert(from.node);
  transport_.send(store_at(from.node),
                  ReadFromRelay{message.block, entry->relays[(place / relay_fan_out) - 1]});
}

void BlockStoreActor::on(Address /*from*/, const ReadFromRelay& message) {
  if (Entry* entry = find(message.block); entry != nullptr && entry->transfer)
    read_from(*entry, message.relay);
}

void BlockStoreActor::on(Address from, const RelayFailed& message) {
  if (Entry* entry = find(message.block)) entry->redirected.erase(from.node);
}

void BlockStoreActor::on(Address from, const ReadChunk& message) {
  Entry* entry = find(message.block);
  if (entry != nullptr && entry->redirected.contains(from.node)) return;
  if (entry != nullptr && entry->transfer && message.offset >= entry->transfer->received) {
    entry->transfer->early_reads.emplace_back(from.node, message.offset);
    return;
  }
  if (entry != nullptr && !entry->freed && entry->block.node == transport_.self().node)
    entry->copied_to.insert(from.node);
  send_chunk(from.node, message.block, message.offset);
}

void BlockStoreActor::send_chunk(NodeId to, BlockId id, std::uint64_t offset) {
  Chunk chunk{.block = id, .offset = offset};
  std::optional<BlockBytes> block;
  if (const Entry* entry = find(id); entry != nullptr && !entry->freed && offset < entry->block.size) {
    try {
      const std::span<char> rest =
          block.emplace(entry->place, entry->block.size, memory_).bytes.subspan(offset);
      chunk.bytes = {rest.data(), std::min(rest.size(), chunk_bytes)};
    } catch (const Error&) {  // NOLINT(*-empty-catch): its file has gone, so the block is reported lost.
    }
  }
  transport_.send(store_at(to), chunk);
}

/// Answers those whose chunks have come, or all of them if no more will.
void BlockStoreActor::answer_early_reads(Entry& entry, Transfer& transfer) {
  for (const auto& [node, offset] : std::exchange(transfer.early_reads, {})) {
    if (offset < transfer.received || !entry.transfer) {
      send_chunk(node, entry.block.id, offset);
    } else {
      transfer.early_reads.emplace_back(node, offset);
    }
  }
}

void BlockStoreActor::on(Address from, const Chunk& message) {
  Entry* entry = find(message.block);
  if (entry == nullptr || !entry->transfer || from.node != entry->transfer->source ||
      message.offset != entry->transfer->received) {
    return;
  }
  if (message.bytes.empty() && from.node != entry->block.node) {
    read_from_origin(*entry);
    return;
  }
  try {
    if (message.bytes.empty() || message.bytes.size() > entry->block.size - message.offset)
      block_lost().raise();
    const BlockBytes block{entry->place, entry->block.size, memory_};
    std::memcpy(&block.bytes[message.offset], message.bytes.data(), message.bytes.size());
  } catch (const Error& error) {
    abandon_transfer(*entry, Failure::of(error));
    return;
  }
  stats_.received_bytes += message.bytes.size();
  entry->transfer->received += message.bytes.size();
  answer_early_reads(*entry, *entry->transfer);
  if (entry->transfer->received < entry->block.size) {
    ask_for_chunks(*entry);
    return;
  }
  const auto readers = std::move(entry->transfer->readers);
  entry->transfer.reset();
  for (const auto& [reader, request] : readers) pin(*entry, reader, request);
}

void BlockStoreActor::abandon_transfer(Entry& entry, const Failure& failure) {
  entry.freed = true;
  if (std::optional<Transfer> transfer = std::exchange(entry.transfer, std::nullopt)) {
    answer_early_reads(entry, *transfer);
    for (const auto& [reader, request] : transfer->readers)
      transport_.refuse(reader, request.ticket, failure);
  }
  free(entry);
}

void BlockStoreActor::on(Address /*from*/, const NodeGone& message) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = (next++)->second;
    if (entry.block.node == message.node) {
      abandon_transfer(entry, block_lost());  // Nobody is left to say when this copy can go.
    } else if (entry.transfer && entry.transfer->source == message.node) {
      read_from_origin(entry);
    }
  }
}

void BlockStoreActor::on_death(Address process) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = (next++)->second;
    entry.pins.erase(process);
    const bool half_written = entry.writer == process;
    if (half_written) entry.writer = {};
    if (half_written || entry.owner == process) {
      free(entry);
    } else {
      remove_if_done(entry);
    }
  }
}

void BlockStoreActor::on(Address from, const ListObjects& message) {
  const NodeId here = transport_.self().node;
  std::vector<ObjectInfo> objects;
  for (const auto& [id, entry] : entries_) {
    if (objects.size() == longest_listing) break;
    objects.push_back({to_string(id), here, entry.block.size, !entry.place.file.empty(),
                       entry.block.node != here, static_cast<std::uint32_t>(entry.pins.size())});
  }
  transport_.answer(from, message, objects);
}

void BlockStoreActor::on(Address from, const AskStoreStats& message) {
  stats_.blocks = entries_.size();
  transport_.answer(from, message, stats_);
}

}  // namespace troupe::detail
