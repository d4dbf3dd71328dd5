#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace troupe::train {

/// A file being written, unbuffered. Every error names it.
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

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// Afterwards, even after a crash, `path` holds either all of `text` or what it held before.
void write_atomically(const std::filesystem::path& path, std::string_view text);

/// Returns once the new name would survive a power cut.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);

/// Makes a folder and those above it. Throws an Error that names it.
void make_folder(const std::filesystem::path& path);

/// A folder that is filled under another name and appears only when complete.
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
};

}  // namespace troupe::train
