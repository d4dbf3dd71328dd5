#include "hub/blob_download.hpp"

#include "files/output_file.hpp"
#include "hub/blob_lock.hpp"
#include "hub/checksum.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <utility>

namespace troupe::train::hub {
namespace {

/// Fills an incomplete file, starting from what it already holds.
class Download {
 public:
  Download(const RemoteFile& file, std::filesystem::path partial, HubClient& client,
           const HubSettings& settings, Listener listener)
      : file_{&file},
        path_{std::move(partial)},
        client_{&client},
        settings_{&settings},
        listener_{listener},
        checksum_{file} {}

  /// Returns when the file is whole, checked and safe on disk.
  void run() {
    resume();
    if (!complete()) {
      listener_.notice(fmt::format("Downloading {} again, because its checksum is wrong", file_->name));
      restart();
      if (!complete()) {
        unlink(path_.c_str());
        throw InvalidData{
            fmt::format("{} arrived twice with a checksum other than {}", file_->name, file_->etag)};
      }
    }
    output_->sync();
  }

 private:
  void restart() {
    output_.emplace(path_);
    checksum_ = Checksum{*file_};
    size_ = 0;
  }

  void resume() {
    const std::uint64_t present = size_on_disk(path_).value_or(0);
    if (present == 0 || present > file_->size) {
      restart();
      return;
    }
    listener_.notice(fmt::format("Resuming {} after {} of {} bytes", file_->name, present, file_->size));
    std::ifstream input{path_, std::ios::binary};
    std::string piece;
    for (; size_ < present; size_ += piece.size()) {
      listener_.check_stop();
      piece.resize(std::min<std::uint64_t>(present - size_, 1U << 20U));
      if (!input.read(piece.data(), std::ssize(piece))) throw IoError{"cannot read " + path_.string()};
      checksum_.add(piece);
    }
    output_.emplace(path_, OutputFile::Mode::Append);
  }

  void require_room() const {
    std::error_code error;
    const std::filesystem::space_info disk = space(path_.parent_path(), error);
    // Some network file systems report no size at all.
    if (error || disk.capacity == 0 || disk.available >= file_->size - size_) return;
    throw DiskFull{fmt::format("{} needs {} more bytes, and {} are free", file_->name, file_->size - size_,
                               disk.available)};
  }

  /// Gets the rest, and returns whether the checksum is right.
  [[nodiscard]] bool complete() {
    require_room();
    report();
    Retries retries{*settings_, listener_};
    std::uint64_t furthest = size_;
    while (size_ < file_->size) {
      try {
        request_rest();
      } catch (const TransientError& error) {
        if (size_ > furthest) retries.reset();
        furthest = std::max(furthest, size_);
        retries.wait_after(error);
      }
    }
    return checksum_.matches();
  }

  void request_rest() {
    bool begun = false;
    client_->get(*file_, size_, [&](const HttpResponse& response, std::string_view piece) {
      if (!std::exchange(begun, true)) check_range_of(response);
      if (piece.size() > file_->size - size_) {
        restart();
        throw InvalidData{fmt::format("{} is longer than the {} bytes announced", file_->name, file_->size)};
      }
      output_->write(piece);
      checksum_.add(piece);
      size_ += piece.size();
      report();
    });
    if (size_ < file_->size)
      throw TransientError{fmt::format("{} ended after {} of {} bytes", file_->name, size_, file_->size)};
  }

  /// Makes sure that the response's first byte is the file's next.
  void check_range_of(const HttpResponse& response) {
    if (response.status == 206) {
      if (response.header("content-range").starts_with(fmt::format("bytes {}-", size_))) return;
      restart();
      throw TransientError{fmt::format("the wrong part of {} was sent", file_->name)};
    }
    // Something else, such as a proxy's sign-in page, must not replace what has arrived.
    if (const auto length = parse_count(response.header("content-length"));
        length && *length != file_->size) {
      throw InvalidData{
          fmt::format("{} is sent with {} bytes, but {} were announced", file_->name, *length, file_->size)};
    }
    if (size_ != 0) restart();  // The server does not do ranges.
  }

  void report() const { listener_.progress({file_->name, size_, file_->size}); }

  const RemoteFile* file_;
  std::filesystem::path path_;
  HubClient* client_;
  const HubSettings* settings_;
  Listener listener_;
  Checksum checksum_;
  std::optional<OutputFile> output_;
  std::uint64_t size_ = 0;
};

/// Waits for as long as the lock's holder makes progress, and reports that. Returns false if the file system
/// has no locks.
bool wait_for_lock(BlobLock& lock, const RemoteFile& file, const ModelCache& cache,
                   const HubSettings& settings, Listener listener) {
  BlobLock::Outcome outcome = lock.try_lock();
  if (outcome == BlobLock::Outcome::Busy)
    listener.notice(fmt::format("Waiting for another process that is downloading {}", file.name));
  auto last_change = std::chrono::steady_clock::now();
  std::uint64_t last_total = 0;
  for (; outcome == BlobLock::Outcome::Busy; outcome = lock.try_lock()) {
    std::uint64_t total = 0;  // The holder's file need not be the longest.
    std::uint64_t longest = 0;
    for (const std::filesystem::path& partial : cache.partial_files(file.etag)) {
      const std::uint64_t size = size_on_disk(partial).value_or(0);
      total += size;
      longest = std::max(longest, size);
    }
    const auto now = std::chrono::steady_clock::now();
    if (std::exchange(last_total, total) != total) {
      last_change = now;
      if (longest != 0 && longest < file.size) listener.progress({file.name, longest, file.size});
    } else if (now - last_change > settings.lock_timeout) {
      throw Timeout{
          fmt::format("another process holds {}, but has added nothing to {} for {:g} s; end that process",
                      cache.lock_file(file.etag).string(), file.name,
                      std::chrono::duration<double>{settings.lock_timeout}.count())};
    }
    listener.pause(std::chrono::milliseconds{100});
  }
  return outcome == BlobLock::Outcome::Held;
}

/// Keeps the longest of the incomplete files that ended processes left, and returns its name.
std::filesystem::path adopt_partial_file(const std::string& etag, const ModelCache& cache) {
  std::filesystem::path own = cache.blob(etag).concat(".incomplete");
  const std::vector<std::filesystem::path> left = cache.partial_files(etag);
  for (std::size_t at = 1; at < left.size(); ++at) unlink(left[at].c_str());
  if (!left.empty()) move_file(left.front(), own);
  return own;
}

}  // namespace

void fetch_file(const RemoteFile& file, const std::string& commit, HubClient& client, const ModelCache& cache,
                const HubSettings& settings, Listener listener) {
  cache.prepare(commit);
  BlobLock lock{cache.lock_file(file.etag)};
  const bool locked = wait_for_lock(lock, file, cache, settings, listener);
  const std::filesystem::path in_snapshot = cache.snapshot(commit) / file.name;
  if (size_on_disk(in_snapshot) == file.size) return;

  const std::filesystem::path blob = cache.blob(file.etag);
  const bool is_new = size_on_disk(blob) != file.size;
  if (is_new) {
    if (!is_hash(file.etag))
      listener.notice(
          fmt::format("{} has no checksum for {}, so only its size is checked", client.origin(), file.name));
    // Without a lock, each process needs a file of its own, which no later one can safely resume.
    const std::filesystem::path partial =
        locked ? adopt_partial_file(file.etag, cache) : unique_name(blob, ".incomplete");
    try {
      Download{file, partial, client, settings, listener}.run();
    } catch (...) {
      if (!locked) unlink(partial.c_str());
      throw;
    }
    move_file(partial, blob);
  }
  cache.add_to_snapshot(file.etag, in_snapshot, is_new);
}

}  // namespace troupe::train::hub
