#include "home.hpp"

#include <troupe/runtime/error.hpp>

#include "system/posix.hpp"
#include "system/token_text.hpp"
#include "text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace troupe::cli {
namespace {

constexpr std::string_view address_format = "troupe-address 1";
constexpr std::size_t longest_token = 1024;

Path default_home() {
  if (const auto home = variable("TROUPE_HOME")) return std::filesystem::absolute(*home);
  if (const auto state = variable("XDG_STATE_HOME")) return std::filesystem::absolute(*state) / "troupe";
  if (const auto user = variable("HOME")) return std::filesystem::absolute(*user) / ".local/state/troupe";
  throw InvalidArgument{"none of TROUPE_HOME, XDG_STATE_HOME and HOME is set; set TROUPE_HOME to a folder"};
}

/// Returns the trimmed token, or throws InvalidArgument, naming its `source`.
std::string cleaned_token(const std::string& given, const std::string& source) {
  std::string text = detail::trimmed_token(given);
  const bool visible = std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter <= '~'; });
  if (text.empty() || text.size() > longest_token || !visible) {
    throw InvalidArgument{
        fmt::format("{} must hold a token: one word of 1 to {} ASCII characters", source, longest_token)};
  }
  return text;
}

std::string token_in(const Path& file) {
  if (is_directory(file)) throw InvalidArgument{file.string() + " is a folder, not a token file"};
  return cleaned_token(Descriptor{file, O_RDONLY}.read(4 * longest_token), file);
}

void make_private_folder(const Path& folder) {
  if (create_directories(folder)) permissions(folder, std::filesystem::perms::owner_all);
}

// A record lock ends with its process, no child inherits it, and it tells others the holder's pid. The file
// names the holder's host, since machines may share a home.
std::optional<FolderLock> try_lock_folder(const Path& folder) {
  make_private_folder(folder);
  Descriptor file{folder / "lock", O_RDWR | O_CREAT};
  struct flock whole{.l_type = F_WRLCK};
  if (fcntl(file.get(), F_SETLK, &whole) != 0) {
    if (errno == EAGAIN || errno == EACCES) return std::nullopt;
    throw_errno("cannot lock " + folder.string());
  }
  if (ftruncate(file.get(), 0) != 0) throw_errno("cannot write to " + folder.string());
  file.write(detail::host_name(), (folder / "lock").string());
  return FolderLock{folder, std::move(file)};
}

/// The pid of the process on this machine that has claimed the folder, or 0.
int lock_holder_of(const Path& folder) {
  if (!exists(folder / "lock")) return 0;
  const Descriptor file{folder / "lock", O_RDONLY};
  struct flock whole{.l_type = F_WRLCK};
  const bool held = fcntl(file.get(), F_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
  return held && file.read() == detail::host_name() ? std::max(whole.l_pid, 0) : 0;
}

}  // namespace

Home::Home() : folder_{default_home()} {}

std::optional<std::string> Home::find_token(const std::optional<std::string>& file) const {
  if (file) return token_in(*file);
  if (const auto token = variable("TROUPE_TOKEN")) return cleaned_token(*token, "TROUPE_TOKEN");
  if (exists(folder_ / "token")) return token_in(folder_ / "token");
  return std::nullopt;
}

std::string Home::token(const std::optional<std::string>& file) const {
  if (const auto token = find_token(file)) return *token;
  throw InvalidArgument{fmt::format(
      "there is no token. Copy the head's file `token` to {}, or give --token-file, or set TROUPE_TOKEN",
      (folder_ / "token").string())};
}

std::optional<std::string> Home::remembered_head() const {
  const Path file = folder_ / "address";
  if (!exists(file)) return std::nullopt;
  const std::string content = read_file(file);
  const std::vector<std::string_view> lines = split(content, '\n');
  if (lines.size() != 2 || lines[0] != address_format) {
    throw InvalidData{file.string() + " is damaged or from a newer Troupe; `troupe start` writes it again"};
  }
  return std::string{lines[1]};
}

void Home::remember(const std::string& head, const std::string& token) const {
  make_private_folder(folder_);
  replace_file(folder_ / "token", token + "\n");
  replace_file(folder_ / "address", fmt::format("{}\n{}\n", address_format, head));
}

bool Home::has_head_state() const { return exists(folder_ / "head" / "jobs.db"); }

FolderLock Home::lock_head_folder() const {
  make_private_folder(folder_);
  if (auto folder_lock = try_lock_folder(folder_ / "head")) return std::move(*folder_lock);
  const int pid = lock_holder_of(folder_ / "head");
  throw IoError{
      fmt::format("a head already runs on {} ({}). End it with `troupe stop`, or set another TROUPE_HOME",
                  folder_.string(), pid != 0 ? fmt::format("pid {}", pid) : "on another machine")};
}

FolderLock Home::lock_node_folder() const {
  make_private_folder(folder_);
  for (int number = 1;; ++number) {
    if (auto folder_lock = try_lock_folder(folder_ / "nodes" / std::to_string(number)))
      return std::move(*folder_lock);
  }
}

std::vector<Daemon> Home::daemons() const {
  std::vector<Daemon> found{{"head", lock_holder_of(folder_ / "head")}};
  std::error_code no_nodes;
  for (const auto& entry : std::filesystem::directory_iterator{folder_ / "nodes", no_nodes}) {
    found.push_back({"node", lock_holder_of(entry.path())});
  }
  std::erase_if(found, [](const Daemon& daemon) { return daemon.pid == 0; });
  return found;
}

}  // namespace troupe::cli
