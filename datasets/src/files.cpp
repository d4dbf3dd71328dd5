#include <troupe/datasets/files.hpp>
#include <troupe/runtime/error.hpp>

#include "listing.hpp"
#include "storage/object_store.hpp"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>

namespace troupe::datasets {
namespace {

namespace fs = std::filesystem;

using FileSet = std::set<std::string>;

void add_files_below(const FolderTree& tree, const fs::path& path, FileSet& files) {
  if (tree.kind_of(path) != PathKind::Folder) {
    files.insert(path);
    return;
  }
  for (const std::string& name : tree.names_in(path)) {
    if (!name.starts_with('.')) add_files_below(tree, path / name, files);
  }
}

/// A name that exists is taken literally, even if it holds `[` or `*`.
void add_matches(const FolderTree& tree, const fs::path& path, std::span<const fs::path> pattern,
                 FileSet& files) {
  if (pattern.empty()) {
    add_files_below(tree, path, files);
    return;
  }
  const fs::path folder = path.empty() ? "." : path;
  if (tree.kind_of(folder) != PathKind::Folder) return;
  if (tree.kind_of(folder / pattern[0]) != PathKind::Missing) {
    add_matches(tree, path / pattern[0], pattern.subspan(1), files);
    return;
  }
  const bool any_depth = pattern[0] == "**" && pattern.size() > 1;
  if (any_depth) add_matches(tree, path, pattern.subspan(1), files);
  for (const std::string& name : tree.names_in(folder)) {
    if (fnmatch(pattern[0].c_str(), name.c_str(), FNM_PERIOD) == 0)
      add_matches(tree, path / name, pattern.subspan(any_depth ? 0 : 1), files);
  }
}

/// The root of a URI is its bucket.
std::pair<fs::path, fs::path> split_at_root(const fs::path& entry) {
  const std::string& text = entry.native();
  if (!is_remote(text)) return {entry.root_path(), entry.relative_path()};
  const std::size_t slash = text.find('/', text.find("//") + 2);
  return {text.substr(0, slash), slash == std::string::npos ? "" : text.substr(slash + 1)};
}

FileSet files_of(const FolderTree& tree, const fs::path& entry) {
  FileSet files;
  if (tree.kind_of(entry) != PathKind::Missing) {
    add_files_below(tree, entry, files);
    if (files.empty()) throw NotFound{"the folder " + entry.string() + " holds no files"};
    return files;
  }
  if (entry.string().find_first_of("*?[") == std::string::npos)
    throw NotFound{entry.string() + " does not exist"};
  const auto [root, pattern] = split_at_root(entry);
  add_matches(tree, root, std::vector<fs::path>{pattern.begin(), pattern.end()}, files);
  if (files.empty()) throw NotFound{"no file matches " + entry.string()};
  return files;
}

PathKind kind_of_entry(const std::string& path) {
  if (is_remote(path)) return kind_of_object(path);
  const fs::file_status status = fs::status(path);
  return is_directory(status) ? PathKind::Folder : (exists(status) ? PathKind::File : PathKind::Missing);
}

std::vector<std::string> names_in_entry(const std::string& folder) {
  if (is_remote(folder)) return names_of_objects(folder);
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder})
    names.push_back(entry.path().filename());
  return names;
}

}  // namespace

std::vector<std::string> list_files(const std::vector<std::string>& entries, const FolderTree& tree) {
  const SteadyObjects steady;
  std::vector<std::string> files;
  for (const std::string& entry : entries)
    std::ranges::copy(files_of(tree, is_remote(entry) ? normal_uri(entry) : entry),
                      std::back_inserter(files));
  std::ranges::sort(files);
  return files;
}

std::vector<std::string> list_files(const std::vector<std::string>& entries) {
  for (const std::string& entry : entries) {
    if (entry.find("://") != std::string::npos && !is_remote(entry))
      throw InvalidArgument{entry + " is a URL; only local files and s3:// can be read"};
  }
  try {
    return list_files(entries, {kind_of_entry, names_in_entry});
  } catch (const fs::filesystem_error& error) {
    throw IoError{"cannot read " + error.path1().string() + ": " + error.code().message()};
  }
}

InputFile::InputFile(fs::path path) : path_{std::move(path)} {
  if (is_remote(path_.native())) {
    remote_ = std::make_unique<const RemoteInput>(path_);
    size_ = remote_->size();
    return;
  }
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) throw_errno("cannot open " + path_.string());
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw InvalidArgument{path_.string() + (S_ISDIR(status.st_mode)
                                                ? " is a folder, not a file"
                                                : " is a pipe or a device, not a regular file")};
  }
  size_ = static_cast<std::uint64_t>(status.st_size);
}

InputFile::~InputFile() {
  if (!remote_) close(descriptor_);
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  const auto cut_short = [this](std::uint64_t missing) {
    return InvalidData{path_.string() + " is cut short: it has no byte " + std::to_string(missing)};
  };
  if (remote_ && !bytes.empty()) {
    if (offset > size_ || bytes.size() > size_ - offset) throw cut_short(std::max(offset, size_));
    remote_->read(offset, bytes);
    return;
  }
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_errno("cannot read " + path_.string());
    if (count == 0) throw cut_short(offset);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

std::string InputFile::read_some(std::uint64_t offset, std::size_t most) const {
  std::string bytes(std::min<std::uint64_t>(most, size_ - std::min(offset, size_)), '\0');
  read(offset, std::as_writable_bytes(std::span{bytes}));
  return bytes;
}

}  // namespace troupe::datasets
