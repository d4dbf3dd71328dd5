#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace troupe::datasets {

/// The files that some files, folders and globs stand for, sorted by path. A folder stands for everything
/// below it whose name does not begin with a dot, and `**` in a glob for any depth of folders. Throws
/// NotFound for an entry that gives no file. An entry may be an s3:// URI.
[[nodiscard]] std::vector<std::string> list_files(const std::vector<std::string>& entries);

class RemoteInput;

/// A regular file or an s3:// object, open for reading from any thread. Every error names it.
class InputFile {
 public:
  /// Opens the file and records its size. Throws an Error if it cannot be opened, and InvalidArgument for a
  /// local folder, pipe or device.
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// The size in bytes when the file was opened.
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Fills `bytes`, or throws InvalidData if the file ends first.
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;
  /// Reads up to `most` bytes from `offset`. Returns fewer if the file ends first.
  [[nodiscard]] std::string read_some(std::uint64_t offset, std::size_t most) const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
  std::unique_ptr<const RemoteInput> remote_;
};

}  // namespace troupe::datasets
