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

LogWriter::LogWriter(Path folder, std::uint64_t limit, LogPosition earlier)
    : folder_{std::move(folder)}, file_bytes_{limit / 2}, at_{std::move(earlier)} {
  const std::uint64_t size = log_size(folder_);
  std::uint64_t unexplained = size - std::min(size, at_.size);
  report_loss([&](std::string_view text) {
    const std::size_t written = std::min<std::uint64_t>(unexplained, text.size());
    unexplained -= written;
    return written;
  });
  at_.taken += unexplained;
  at_.size = size;
}

void LogWriter::append(std::string_view bytes) {
  const bool reported = report_loss([this](std::string_view text) { return write(text); });
  at_.lost += bytes.size() - (reported ? write(bytes) : 0);
  at_.taken += bytes.size();
}

void LogWriter::skip(std::uint64_t bytes, std::string why) {
  at_.taken += bytes;
  at_.lost += bytes;
  at_.why_lost = std::move(why);
}

bool LogWriter::report_loss(const std::function<std::size_t(std::string_view)>& put) {
  at_.rest_of_report.erase(0, put(at_.rest_of_report));
  if (!at_.rest_of_report.empty()) return false;
  if (at_.reported == at_.lost) return true;
  const std::string report = fmt::format("\n[troupe: {} bytes could not be written here: {}]\n",
                                         at_.lost - at_.reported, at_.why_lost);
  const std::size_t written = put(report);
  if (written == 0) return false;
  at_.reported = at_.lost;
  at_.rest_of_report = report.substr(written);
  return at_.rest_of_report.empty();
}

std::size_t LogWriter::write(std::string_view bytes) {
  std::size_t written = 0;
  const auto give_up = [&] {
    at_.why_lost = std::generic_category().message(errno);
    return written;
  };
  while (written < bytes.size()) {
    const std::uint64_t in_file = at_.size % file_bytes_;
    if (in_file == 0 || file_.get() < 0) {
      const std::uint64_t start = at_.size - in_file;
      std::error_code error;
      if (start >= 2 * file_bytes_) remove(folder_ / std::to_string(start - 2 * file_bytes_), error);
      create_directories(folder_, error);
      const Path next = folder_ / std::to_string(start);
      errno = error.value();
      const int opened = error ? -1 : open(next.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
      if (opened < 0) return give_up();
      file_ = Descriptor{opened};
    }
    const std::string_view chunk = bytes.substr(written, file_bytes_ - in_file);
    const ssize_t count = ::write(file_.get(), chunk.data(), chunk.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return give_up();
    at_.size += static_cast<std::size_t>(count);
    written += static_cast<std::size_t>(count);
  }
  return written;
}

LogChunk read_log(const Path& folder, std::uint64_t offset, std::size_t most) {
  LogChunk chunk{.next = offset};
  for (const auto& [start, file] : open_log_files(folder)) {
    if (start > chunk.next) {
      if (!chunk.bytes.empty()) break;
      chunk.skipped += start - chunk.next;
      chunk.next = start;
    }
    if (lseek(file.get(), static_cast<off_t>(chunk.next - start), SEEK_SET) < 0) break;
    const std::string bytes = file.read(most - chunk.bytes.size());
    chunk.bytes += bytes;
    chunk.next += bytes.size();
  }
  return chunk;
}

std::uint64_t log_size(const Path& folder) {
  const auto files = open_log_files(folder);
  return files.empty() ? 0 : files.rbegin()->first + lseek(files.rbegin()->second.get(), 0, SEEK_END);
}

}  // namespace troupe::cli
