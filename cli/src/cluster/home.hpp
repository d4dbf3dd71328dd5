#pragma once

#include "files.hpp"

#include <optional>
#include <string>
#include <vector>

namespace troupe::cli {

/// A lock that marks a folder as used by this process. It is released however the process ends.
struct FolderLock {
  Path folder;
  Descriptor lock;
};

/// A head or node that runs on this machine.
struct Daemon {
  std::string kind;
  int pid = 0;
};

/// The folder that holds a head's state, the token, and the address that later commands use.
class Home {
 public:
  /// TROUPE_HOME, or `troupe` in the XDG state folder.
  Home();
  explicit Home(Path folder) : folder_{std::move(folder)} {}

  [[nodiscard]] const Path& folder() const { return folder_; }
  /// Has the id of each machine that a stopping head's autoscaler has not removed, one on a line.
  [[nodiscard]] Path machines_left_file() const { return folder_ / "machines-left"; }

  /// From `file` if given, else TROUPE_TOKEN, else the file `token` here.
  [[nodiscard]] std::optional<std::string> find_token(const std::optional<std::string>& file) const;
  /// The same, but throws an error that says where a token can be put.
  [[nodiscard]] std::string token(const std::optional<std::string>& file) const;

  /// An address as HeadClient takes it.
  [[nodiscard]] std::optional<std::string> remembered_head() const;
  void remember(const std::string& head, const std::string& token) const;
  [[nodiscard]] bool has_head_state() const;

  /// Throws IoError if a head runs on this folder.
  [[nodiscard]] FolderLock lock_head_folder() const;
  /// The first node folder that no process uses.
  [[nodiscard]] FolderLock lock_node_folder() const;
  /// The head comes first.
  [[nodiscard]] std::vector<Daemon> daemons() const;

 private:
  Path folder_;
};

}  // namespace troupe::cli
