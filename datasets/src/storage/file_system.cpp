#include "storage/file_system.hpp"

#include <troupe/runtime/error.hpp>

#include "columns.hpp"

#include <arrow/filesystem/localfs.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace troupe::datasets {
namespace {

arrow::fs::FileSystem& file_system() {
  static arrow::fs::LocalFileSystem local;
  return local;
}

}  // namespace

std::string absolute_path(const std::string& path) {
  if (path.empty()) throw InvalidArgument{"a path is empty"};
  const std::size_t mark = path.find("://");
  if (mark == std::string::npos) return std::filesystem::absolute(path);
  if (path.starts_with("file://")) return must(file_system().PathFromUri(path), path);
  throw InvalidArgument{fmt::format("{}: the scheme {} is not supported yet; use a local or mounted folder",
                                    path, path.substr(0, mark + 3))};
}

PathKind kind_of_path(const std::string& path) {
  const arrow::fs::FileInfo info = must(file_system().GetFileInfo(path), path);
  if (info.type() == arrow::fs::FileType::NotFound) return PathKind::Missing;
  return info.IsFile() ? PathKind::File : (info.IsDirectory() ? PathKind::Folder : PathKind::Other);
}

std::vector<std::string> names_in_folder(const std::string& folder) {
  arrow::fs::FileSelector selector;
  selector.base_dir = folder;
  const arrow::fs::FileInfoVector entries = must(file_system().GetFileInfo(selector), folder);
  std::vector<std::string> names(entries.size());
  std::ranges::transform(entries, names.begin(), &arrow::fs::FileInfo::base_name);
  // Arrow passes over a link that leads nowhere, and its rows would go missing without a word.
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator{folder, error}) {
    if (entry.is_symlink(error) && !entry.exists(error)) names.push_back(entry.path().filename());
  }
  return names;
}

void make_folder(const std::string& folder) { must(file_system().CreateDir(folder), folder); }

void remove_folder(const std::string& folder) { std::ignore = file_system().DeleteDir(folder); }

void move_path(const std::string& from, const std::string& to) { must(file_system().Move(from, to), to); }

bool is_visible(const std::string& path) {
  const auto info = file_system().GetFileInfo(path);
  return info.ok() && (info->IsDirectory() || (info->IsFile() && file_system().OpenInputFile(path).ok()));
}

std::shared_ptr<arrow::io::RandomAccessFile> open_input(const std::string& path) {
  const PathKind kind = kind_of_path(path);
  if (kind == PathKind::Missing) throw NotFound{path + " does not exist, or is a link that leads nowhere"};
  if (kind == PathKind::Other) throw InvalidArgument{path + " is a pipe or a device, not a regular file"};
  return must(file_system().OpenInputFile(path), path);
}

std::string first_bytes(const std::string& path, std::int64_t most) {
  return must(open_input(path)->Read(most), path)->ToString();
}

bool is_remote(std::string_view path) { return path.starts_with("s3://"); }

std::string stamp_of_file(const std::string& path) {
  const arrow::fs::FileInfo info = must(file_system().GetFileInfo(path), path);
  return fmt::format("{} bytes at {}", info.size(), info.mtime().time_since_epoch().count());
}

void remove_file(const std::string& path) {
  if (kind_of_path(path) == PathKind::File) must(file_system().DeleteFile(path), path);
}

// Arrow has no call for this.
void sync_to_disk(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool synced = descriptor >= 0 && fsync(descriptor) == 0;
  if (descriptor >= 0) close(descriptor);
  if (!synced) throw_errno("cannot write " + path);
}

std::shared_ptr<arrow::io::OutputStream> create_file(const std::string& path) {
  return must(file_system().OpenOutputStream(path), path);
}

void replace_file(const std::string& path, std::string_view content) {
  const std::string draft = path + ".new";
  const auto file = create_file(draft);
  must(file->Write(content), path);
  must(file->Close(), path);
  sync_to_disk(draft);
  move_path(draft, path);
}

}  // namespace troupe::datasets
