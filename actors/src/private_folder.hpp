#pragma once

#include <filesystem>
#include <mutex>
#include <string>

#include "system/posix.hpp"

namespace troupe::detail {

/// A Unix socket that listens. `path_for_others(file)` reaches it, even after its name has been removed.
struct HeldListener {
  Fd socket;
  Fd file;
};

/// A temporary folder that only this user can enter. It is locked while in use, which makes systemd-tmpfiles
/// pass it over. Other cleaners may remove it, and `restore` then makes a replacement beside it.
///
/// FOLDER-1 (no name is trusted twice): the folder is used through its descriptor, and a replacement has a
/// new random name. So whatever another user puts under a name that was removed is never used or removed.
class PrivateFolder {
 public:
  /// Makes one. The destructor removes it.
  explicit PrivateFolder(const std::filesystem::path& parent);
  /// Shares one that another process has made. The destructor leaves it.
  PrivateFolder(Fd folder, std::string name);
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder();

  /// Leads this user's processes to the folder, and later to its replacement.
  [[nodiscard]] const std::string& path() const { return path_; }
  /// Where it is in its parent, for people and for the other constructor. Callable from any thread.
  [[nodiscard]] std::string name() const;
  [[nodiscard]] int descriptor() const { return folder_.get(); }

  /// Replaces the folder if it has been removed, or throws. Callable from any thread.
  void restore();
  [[nodiscard]] HeldListener listen(const std::string& socket_name);
  /// Removes it for good, with the replacements that any process has made. Callable from any thread.
  void remove();
  /// Closes the descriptor, once a process that shares it has started. Only removal may follow.
  void close() { folder_ = Fd{}; }

  /// Links to the folder from `records`, in case nobody lives to remove it.
  void record_in(const std::filesystem::path& records);
  /// Removes each folder that is recorded there, and each replacement, unless it is locked.
  static void remove_abandoned(const std::filesystem::path& records);

 private:
  mutable std::mutex mutex_;
  std::string name_;
  Fd folder_;
  std::string path_;
  std::filesystem::path record_;
  bool shared_ = false;
  bool removed_ = false;
};

/// TMPDIR, or /tmp.
std::filesystem::path temporary_folder();
/// For a folder that held private folders, and that a cleaner may have removed with them.
void restore_parent_folder(const std::filesystem::path& parent);

}  // namespace troupe::detail
