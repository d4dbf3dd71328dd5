#include "output/staging.hpp"

#include <troupe/runtime/error.hpp>

#include "storage/file_system.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace troupe::datasets::detail {
namespace {

std::string folder_above(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::string hidden_folder_for(const std::string& destination) {
  const std::string above = folder_above(destination);
  return fmt::format("{}.troupe-partial-{:016x}", above,
                     std::hash<std::string>{}(destination.substr(above.size())));
}

bool is_part_name(std::string_view name) {
  return name.starts_with("part-") && name.find('=') == std::string_view::npos;
}

/// Those in a folder and in its partitions, each after `prefix`.
void add_parts(const std::string& folder, const std::string& prefix, std::vector<std::string>& parts) {
  for (const std::string& name : names_in_folder(folder)) {
    if (is_part_name(name)) parts.push_back(prefix + name);
    if (name.find('=') != std::string::npos)
      add_parts(fmt::format("{}/{}", folder, name), fmt::format("{}{}/", prefix, name), parts);
  }
}

std::vector<std::string> parts_below(const std::string& folder) {
  std::vector<std::string> parts;
  if (kind_of_path(folder) == PathKind::Folder) add_parts(folder, "", parts);
  std::ranges::sort(parts);
  return parts;
}

}  // namespace

bool Staging::is_taken(const std::string& destination) {
  const PathKind kind = kind_of_path(destination);
  if (kind != PathKind::Folder) return kind != PathKind::Missing;
  const std::vector<std::string> names = names_in_folder(destination);
  const bool is_unfinished = is_remote(destination) && std::ranges::count(names, unfinished_name) > 0 &&
                             std::ranges::count(names, manifest_name) == 0;
  return !names.empty() && !is_unfinished;
}

void Staging::tidy_after(const std::string& destination) {
  remove_folder(hidden_folder_for(destination));
  if (is_remote(destination)) remove_file(destination + '/' + unfinished_name);
}

Staging::Staging(std::string destination, Shape shape, bool keeps_scraps)
    : destination_{std::move(destination)},
      in_place_{shape == Shape::Folder && is_remote(destination_)},
      folder_{in_place_ ? destination_ : hidden_folder_for(destination_)},
      removes_folder_{!keeps_scraps} {
  if (is_taken(destination_))
    throw AlreadyExists{destination_ + " already exists; remove it, or choose another name"};
  if (is_remote(destination_)) return;
  make_folder(folder_);
  const std::string lock = folder_ + "/lock";
  lock_ = open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock_ < 0) throw_errno("cannot write " + lock);
  // A file system without locks fails in another way, and is written all the same.
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(lock_);
    throw AlreadyExists{destination_ + " is being written by another run"};
  }
}

Staging::~Staging() {
  if (removes_folder_ && !in_place_) remove_folder(folder_);
  if (lock_ >= 0) close(lock_);
  if (!removes_folder_ || !in_place_) return;
  try {  // The mark goes last, so that no reader takes some of the parts for all of them.
    for (const std::string& part : parts_below(folder_)) remove_file(fmt::format("{}/{}", folder_, part));
    remove_file(progress_file());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The store is out of reach, which the write has reported. The next write removes the rest.
  }
}

bool Staging::has_progress() const { return kind_of_path(progress_file()) == PathKind::File; }

std::string Staging::parts_folder(const std::string& tag) const {
  return in_place_ ? folder_ : folder_ + '/' + tag;
}

std::vector<std::string> Staging::parts(const std::string& tag) const {
  std::vector<std::string> parts = parts_below(parts_folder(tag));
  if (in_place_)
    std::erase_if(parts, [&](const std::string& part) { return part.find(tag) == std::string::npos; });
  return parts;
}

void Staging::keep_only(const std::string& tag) const {
  if (in_place_) {
    for (const std::string& part : parts_below(folder_)) {
      if (part.find(tag) == std::string::npos) remove_file(fmt::format("{}/{}", folder_, part));
    }
    return;
  }
  for (const std::string& name : names_in_folder(folder_)) {
    const std::string path = fmt::format("{}/{}", folder_, name);
    if (name != tag && kind_of_path(path) == PathKind::Folder) remove_folder(path);
  }
  make_folder(parts_folder(tag));
}

std::string Staging::draft() const {
  return is_remote(destination_)
             ? destination_
             : folder_ + "/whole" +
                   destination_.substr(destination_.find('.', folder_above(destination_).size()));
}

void Staging::publish_draft() {
  if (!is_remote(destination_)) rename_into_place(draft());
  removes_folder_ = true;
}

void Staging::publish_parts(const std::string& tag, const std::optional<Manifest>& manifest) {
  if (in_place_) keep_only(tag);
  // A manifest that was stored although its answer was lost must not be left without its files.
  if (in_place_) removes_folder_ = false;
  if (manifest) write_manifest(parts_folder(tag), *manifest);
  if (in_place_) {
    remove_file(progress_file());
    return;
  }
  rename_into_place(parts_folder(tag));
  removes_folder_ = true;
}

void Staging::rename_into_place(const std::string& staged) {
  sync_to_disk(staged);
  if (is_taken(destination_)) throw AlreadyExists{destination_ + " appeared while it was being written"};
  move_path(staged, destination_);
  sync_to_disk(folder_above(destination_));
}

}  // namespace troupe::datasets::detail
