#pragma once

#include <troupe/runtime/context.hpp>

#include <filesystem>

namespace troupe::train {

/// A file with a name of its own, by which other processes can tell whether they see the same folder.
class MarkerFile {
 public:
  /// Makes the folder if need be, for as long as this lives.
  explicit MarkerFile(const std::filesystem::path& folder);
  MarkerFile(const MarkerFile&) = delete;
  MarkerFile& operator=(const MarkerFile&) = delete;
  ~MarkerFile();

  [[nodiscard]] const std::filesystem::path& file() const { return file_; }

  /// Whether this process sees a marker, and may write beside it. It gives a network file system a moment.
  [[nodiscard]] static bool is_visible(const Context& context, const std::filesystem::path& file);

 private:
  bool made_folder_;
  std::filesystem::path file_;
};

}  // namespace troupe::train
