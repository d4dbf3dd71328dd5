#include "private_folder.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <vector>

#include "system/socket.hpp"

namespace troupe::detail {
namespace {

/// A replacement's name is the first folder's, then `replacement_suffix`.
constexpr std::string_view first_folder_pattern = "troupe-XXXXXX";
constexpr std::string_view replacement_suffix = "-XXXXXX";

std::filesystem::path first_name_of(const std::filesystem::path& folder) {
  return folder.parent_path() / folder.filename().native().substr(0, first_folder_pattern.size());
}

/// Empty unless it is a folder of this user's, and no link.
Fd open_own_folder(const std::string& name) {
  Fd folder{open(name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
  struct stat status{};
  return folder && fstat(folder.get(), &status) == 0 && status.st_uid == geteuid() ? std::move(folder) : Fd{};
}

/// Fills in the Xs of `pattern`.
Fd make_locked_folder(std::string& pattern) {
  const std::string action =
      "cannot make a folder in " + std::filesystem::path{pattern}.parent_path().string();
  if (mkdtemp(pattern.data()) == nullptr) throw_errno(action);
  Fd folder = Fd::checked(open(pattern.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), action);
  struct stat status{};
  if (fstat(folder.get(), &status) != 0 || status.st_uid != geteuid()) {
    rmdir(pattern.c_str());
    throw IoError{action + ": a new folder there belongs to another user"};
  }
  flock(folder.get(), LOCK_SH | LOCK_NB);
  return folder;
}

bool has_lost_its_name(const Fd& folder, const std::string& name) {
  struct stat held{};
  struct stat named{};
  if (fstat(folder.get(), &held) != 0 || held.st_nlink == 0) return true;
  if (lstat(name.c_str(), &named) != 0) return errno != EACCES;
  return held.st_dev != named.st_dev || held.st_ino != named.st_ino;
}

enum class InUse : bool { Keep, Remove };

/// Removes this user's folders among the first one and its replacements. Returns whether none is left.
bool remove_with_replacements(const std::filesystem::path& name, InUse in_use) {
  const std::filesystem::path first = first_name_of(name);
  std::vector<std::string> names{name};
  std::error_code error;
  for (std::filesystem::directory_iterator next{first.parent_path(), error}, end; !error && next != end;
       next.increment(error)) {
    if (next->path().native().starts_with(first.native())) names.push_back(next->path());
  }
  bool all = true;
  for (const std::string& each : names) {
    const Fd folder = open_own_folder(each);
    if (!folder) continue;
    if (in_use == InUse::Remove || flock(folder.get(), LOCK_EX | LOCK_NB) == 0)
      std::filesystem::remove_all(each, error);
    all = all && !std::filesystem::exists(each, error);
  }
  return all;
}

}  // namespace

PrivateFolder::PrivateFolder(const std::filesystem::path& parent)
    : name_{std::filesystem::absolute(parent) / first_folder_pattern},
      folder_{make_locked_folder(name_)},
      path_{path_for_others(folder_)} {}

PrivateFolder::PrivateFolder(Fd folder, std::string name)
    : name_{std::move(name)}, folder_{std::move(folder)}, path_{path_for_others(folder_)}, shared_{true} {}

PrivateFolder::~PrivateFolder() {
  if (!shared_) remove();
}

std::string PrivateFolder::name() const {
  const std::lock_guard lock{mutex_};
  return name_;
}

void PrivateFolder::restore() {
  const std::lock_guard lock{mutex_};
  if (removed_) throw Disconnected{"the node is stopping"};
  if (!has_lost_its_name(folder_, name_)) return;
  const std::filesystem::path first = first_name_of(name_);
  restore_parent_folder(first.parent_path());
  std::string name = first.string().append(replacement_suffix);
  const Fd replacement = make_locked_folder(name);
  // Under the same number, so that every path that has been handed out leads there.
  if (dup3(replacement.get(), folder_.get(), O_CLOEXEC) < 0) throw_errno("cannot replace " + name_);
  name_ = std::move(name);
}

HeldListener PrivateFolder::listen(const std::string& socket_name) {
  restore();
  const std::string path = path_ + "/" + socket_name;
  const std::string action = "cannot make a socket in " + name();
  unlink(path.c_str());  // An attempt that failed later may have left it.
  try {
    return {listen_at(path), Fd::checked(open(path.c_str(), O_PATH | O_CLOEXEC), "cannot open it")};
  } catch (const Error& error) {
    Error{error.code(), action + ": " + error.what()}.raise();
  }
}

void PrivateFolder::remove() {
  const std::lock_guard lock{mutex_};
  removed_ = true;
  if (remove_with_replacements(name_, InUse::Remove) && !record_.empty()) unlink(record_.c_str());
}

void PrivateFolder::record_in(const std::filesystem::path& records) {
  // Without locks, a folder in use cannot be told from an abandoned one.
  if (!record_.empty() || flock(folder_.get(), LOCK_SH | LOCK_NB) != 0) return;
  const std::filesystem::path first = first_name_of(name());
  std::error_code ignored;
  std::filesystem::create_directories(records, ignored);
  record_ = records / first.filename();
  std::filesystem::create_symlink(first, record_, ignored);
}

void PrivateFolder::remove_abandoned(const std::filesystem::path& records) {
  std::error_code ignored;
  for (const auto& record : std::filesystem::directory_iterator{records, ignored}) {
    const std::filesystem::path folder = std::filesystem::read_symlink(record, ignored);
    const std::string name = folder.filename();
    if (name != record.path().filename() || name.size() != first_folder_pattern.size()) continue;
    if (remove_with_replacements(folder, InUse::Keep)) std::filesystem::remove(record, ignored);
  }
}

std::filesystem::path temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return std::filesystem::absolute(chosen != nullptr && *chosen != '\0' ? chosen : "/tmp");
}

void restore_parent_folder(const std::filesystem::path& parent) {
  if (mkdir(parent.c_str(), 0700) == 0 || errno != ENOENT || !parent.has_relative_path()) return;
  restore_parent_folder(parent.parent_path());
  mkdir(parent.c_str(), 0700);  // A failure shows when it is used.
}

}  // namespace troupe::detail
