#include "job_log.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <map>

namespace troupe::cli {
namespace {

/// By the offset that each starts at.
std::map<std::uint64_t, Descriptor> open_log_files(const Path& folder) {
  std::map<std::uint64_t, Descriptor> files;
  std::error_code no_log;
  for (const Path& path : std::filesystem::directory_iterator{folder, no_log}) {
    Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (file.get() < 0 && errno != ENOENT) throw_errno("cannot open " + path.string());
    if (file.get() >= 0) files[std::strtoull(path.filename().c_str(), nullptr, 10)] = std::move(file);
  }
  return files;
}

}  // namespace

void LogWriter::append(std::string_view bytes) {
  while (!bytes.empty()) {
    if (size_ % file_bytes_ == 0) {
      create_directories(folder_);
      if (size_ >= 2 * file_bytes_) remove(folder_ / std::to_string(size_ - 2 * file_bytes_));
      file_ = Descriptor{folder_ / std::to_string(size_), O_WRONLY | O_CREAT | O_TRUNC};
    }
    const std::string_view piece = bytes.substr(0, file_bytes_ - size_ % file_bytes_);
    file_.write(piece, "the job's log");
    size_ += piece.size();
    bytes.remove_prefix(piece.size());
  }
}

LogPiece read_log(const Path& folder, std::uint64_t offset, std::size_t most) {
  LogPiece piece{.next = offset};
  for (const auto& [start, file] : open_log_files(folder)) {
    if (start > piece.next) {
      if (!piece.bytes.empty()) break;
      piece.skipped += start - piece.next;
      piece.next = start;
    }
    if (lseek(file.get(), static_cast<off_t>(piece.next - start), SEEK_SET) < 0) break;
    const std::string bytes = file.read(most - piece.bytes.size());
    piece.bytes += bytes;
    piece.next += bytes.size();
  }
  return piece;
}

std::uint64_t log_size(const Path& folder) {
  const auto files = open_log_files(folder);
  return files.empty() ? 0 : files.rbegin()->first + lseek(files.rbegin()->second.get(), 0, SEEK_END);
}

}  // namespace troupe::cli
