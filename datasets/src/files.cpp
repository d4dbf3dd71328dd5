#include <troupe/datasets/files.hpp>
#include <troupe/runtime/error.hpp>

#include "listing.hpp"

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

FileSet files_of(const FolderTree& tree, const fs::path& entry) {
  FileSet files;
  if (tree.kind_of(entry) != PathKind::Missing) {
    add_files_below(tree, entry, files);
    if (files.empty()) throw NotFound{"the folder " + entry.string() + " holds no files"};
    return files;
  }
  if (entry.string().find_first_of("*?[") == std::string::npos)
    throw NotFound{entry.string() + " does not exist"};
  const fs::path pattern = entry.relative_path();
  add_matches(tree, entry.root_path(), std::vector<fs::path>{pattern.begin(), pattern.end()}, files);
  if (files.empty()) throw NotFound{"no file matches " + entry.string()};
  return files;
}

PathKind local_kind_of(const std::string& path) {
  const fs::file_status status = fs::status(path);
  return is_directory(status) ? PathKind::Folder : (exists(status) ? PathKind::File : PathKind::Missing);
}

std::vector<std::string> local_names_in(const std::string& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder})
    names.push_back(entry.path().filename());
  return names;
}

}  // namespace

std::vector<std::string> list_files(const std::vector<std::string>& entries, const FolderTree& tree) {
  std::vector<std::string> files;
  for (const std::string& entry : entries)
    std::ranges::copy(files_of(tree, entry), std::back_inserter(files));
  std::ranges::sort(files);
  return files;
}

std::vector<std::string> list_files(const std::vector<std::string>& entries) {
  for (const std::string& entry : entries) {
    if (entry.find("://") != std::string::npos)
      throw InvalidArgument{entry + " is a URL; only local files can be read"};
  }
  try {
    return list_files(entries, {local_kind_of, local_names_in});
  } catch (const fs::filesystem_error& error) {
    throw IoError{"cannot read " + error.path1().string() + ": " + error.code().message()};
  }
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
InputFile::InputFile(fs::path path)
    : path_{std::move(path)}, descriptor_{open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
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

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_errno("cannot read " + path_.string());
    if (count == 0)
      throw InvalidData{path_.string() + " is cut short: it has no byte " + std::to_string(offset)};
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
