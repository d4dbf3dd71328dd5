#include "job_log.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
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

void LogWriter::append(std::string_view bytes) { lost_ += bytes.size() - (report_loss() ? write(bytes) : 0); }

bool LogWriter::report_loss() {
  rest_of_report_.erase(0, write(rest_of_report_));
  if (!rest_of_report_.empty()) return false;
  if (reported_ == lost_) return true;
  const std::string report =
      fmt::format("\n[troupe: {} bytes could not be written here: {}]\n", lost_ - reported_, why_lost_);
  const std::size_t written = write(report);
  if (written == 0) return false;
  reported_ = lost_;
  rest_of_report_ = report.substr(written);
  return rest_of_report_.empty();
}

std::size_t LogWriter::write(std::string_view bytes) {
  std::size_t written = 0;
  const auto give_up = [&] {
    why_lost_ = std::generic_category().message(errno);
    return written;
  };
  while (written < bytes.size()) {
    if (size_ % file_bytes_ == 0) {
      std::error_code error;
      if (size_ >= 2 * file_bytes_) remove(folder_ / std::to_string(size_ - 2 * file_bytes_), error);
      create_directories(folder_, error);
      const Path next = folder_ / std::to_string(size_);
      errno = error.value();
      const int opened = error ? -1 : open(next.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
      if (opened < 0) return give_up();
      file_ = Descriptor{opened};
    }
    const std::string_view piece = bytes.substr(written, file_bytes_ - size_ % file_bytes_);
    const ssize_t count = ::write(file_.get(), piece.data(), piece.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return give_up();
    size_ += static_cast<std::size_t>(count);
    written += static_cast<std::size_t>(count);
  }
  return written;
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
