#pragma once

#include "formats/manifest.hpp"

#include <optional>
#include <string>
#include <vector>

namespace troupe::datasets::detail {

/// Where an output is put together. That is a hidden folder beside it, which is renamed at the end. An object
/// store has no rename, so a folder there is written in place, and its manifest commits it.
///
/// WRITE-1 (all or nothing): no reader sees rows at the destination until all of them are there.
class Staging {
 public:
  enum class Shape : bool { File, Folder };

  /// Throws AlreadyExists if the destination `is_taken`, or if another process on this file system writes it.
  /// Unless `keeps_scraps`, what has not been published goes with this object.
  Staging(std::string destination, Shape shape, bool keeps_scraps);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Whether something is there other than an empty folder, or an unfinished write.
  [[nodiscard]] static bool is_taken(const std::string& destination);
  /// Removes what a write has left that was killed just after it had finished.
  static void tidy_after(const std::string& destination);

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] bool has_progress() const;
  [[nodiscard]] std::string progress_file() const { return folder_ + '/' + unfinished_name; }
  /// Where the attempt with this tag writes its parts.
  [[nodiscard]] std::string parts_folder(const std::string& tag) const;
  /// That attempt's files, relative to its folder, and sorted.
  [[nodiscard]] std::vector<std::string> parts(const std::string& tag) const;
  /// Removes the files of every other attempt, and makes this one's folder.
  void keep_only(const std::string& tag) const;

  /// Where to write a destination that is one file.
  [[nodiscard]] std::string draft() const;
  void publish_draft();
  void publish_parts(const std::string& tag, const std::optional<Manifest>& manifest);

 private:
  void rename_into_place(const std::string& staged);

  std::string destination_;
  bool in_place_;
  std::string folder_;
  bool removes_folder_;
  int lock_ = -1;
};

}  // namespace troupe::datasets::detail
