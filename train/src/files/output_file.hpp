#pragma once

#include "files/paths.hpp"

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace troupe::datasets {
class ObjectWriter;
}

namespace troupe::train {

class RemoteLog;

/// A file being written, unbuffered. Every error names it.
///
/// In an object store, a file that is replaced appears whole at `sync`, which must be the last call. One that
/// is appended to is a RemoteLog.
class OutputFile {
 public:
  enum class Mode : bool { Replace, Append };

  explicit OutputFile(std::filesystem::path path, Mode mode = Mode::Replace);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span{text})); }
  /// Returns once what was written would survive a power cut.
  void sync();
  /// Returns once other processes can read what was written. A local file needs nothing for that.
  void share();

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::unique_ptr<datasets::ObjectWriter> object_;
  std::unique_ptr<RemoteLog> log_;
};

/// Afterwards, even after a crash, `path` holds either all of `text` or what it held before.
void write_atomically(const std::filesystem::path& path, std::string_view text);

/// Returns once the new name would survive a power cut.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);

/// Makes a folder and those above it. Throws an Error that names it. An object store needs none.
void make_folder(const std::filesystem::path& path);

/// A folder that is filled under another name and appears only when complete.
///
/// An object store has no rename, so there it is filled in place. Write last the file that readers go by.
class PendingFolder {
 public:
  /// Throws AlreadyExists if `destination` is anything but absent or an empty folder.
  explicit PendingFolder(const std::filesystem::path& destination);
  PendingFolder(const PendingFolder&) = delete;
  PendingFolder& operator=(const PendingFolder&) = delete;
  /// Removes what was not published.
  ~PendingFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  void publish();

 private:
  std::filesystem::path destination_;
  std::filesystem::path path_;
  bool published_ = false;
};

}  // namespace troupe::train
