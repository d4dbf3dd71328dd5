#pragma once

#include <troupe/runtime/context.hpp>

#include <filesystem>

namespace troupe::train {

/// A file with a name of its own, by which other processes can tell whether they see the same folder.
class FolderMark {
 public:
  /// Makes the folder if need be, for as long as this lives.
  explicit FolderMark(const std::filesystem::path& folder);
  FolderMark(const FolderMark&) = delete;
  FolderMark& operator=(const FolderMark&) = delete;
  ~FolderMark();

  [[nodiscard]] const std::filesystem::path& file() const { return file_; }

  /// Whether this process sees a mark, and may write beside it. It gives a network file system a moment.
  [[nodiscard]] static bool shows_up(const Context& context, const std::filesystem::path& file);

 private:
  bool made_folder_;
  std::filesystem::path file_;
};

}  // namespace troupe::train
