#include "output_spool.hpp"

#include <algorithm>

namespace troupe::cli {
namespace {

constexpr std::uint64_t spool_chunk_bytes = 1 << 16;

}  // namespace

void OutputSpool::append(std::string_view bytes) {
  while (!bytes.empty()) {
    if (end_ % spool_chunk_bytes == 0) chunks_.emplace_back().reserve(spool_chunk_bytes);
    const std::string_view chunk = bytes.substr(0, spool_chunk_bytes - end_ % spool_chunk_bytes);
    chunks_.back() += chunk;
    end_ += chunk.size();
    bytes.remove_prefix(chunk.size());
  }
  if (end_ > capacity_) drop_before(end_ - capacity_);
}

void OutputSpool::drop_before(std::uint64_t offset) {
  offset = std::clamp(offset, start_, end_);
  for (std::uint64_t chunk = start_ / spool_chunk_bytes; chunk < offset / spool_chunk_bytes; ++chunk)
    chunks_.pop_front();
  start_ = offset;
}

LogChunk OutputSpool::read(std::uint64_t offset, std::size_t most) const {
  LogChunk found{.next = std::max(offset, start_)};
  found.skipped = found.next - offset;
  while (found.next < end_ && found.bytes.size() < most) {
    const std::string_view chunk = chunks_.at(found.next / spool_chunk_bytes - start_ / spool_chunk_bytes);
    const std::string_view bytes = chunk.substr(found.next % spool_chunk_bytes, most - found.bytes.size());
    found.bytes += bytes;
    found.next += bytes.size();
  }
  return found;
}

void SpoolPace::note_read(const OutputSpool& spool, Time now) {
  // A backlog drains, because less is added than each read takes.
  const bool has_backlog = spool.size() > job_chunk_bytes;
  allowed_end_ = spool.end() + (has_backlog ? job_chunk_bytes / 2 : job_chunk_bytes);
  last_read_ = now;
}

std::size_t SpoolPace::allowance(const OutputSpool& spool, Time now) const {
  const auto silence = now - last_read_;
  if (silence >= absence) return job_chunk_bytes;
  const std::uint64_t in_step = allowed_end_ - std::min(allowed_end_, spool.end());
  return std::min<std::uint64_t>(silence >= pause ? job_chunk_bytes : in_step, spool.room());
}

}  // namespace troupe::cli
