#include "storage/file_system.hpp"

#include <troupe/runtime/error.hpp>

#include "columns.hpp"
#include "storage/s3_streams.hpp"

#include <arrow/filesystem/localfs.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

namespace troupe::datasets {
namespace {

arrow::fs::FileSystem& file_system() {
  static arrow::fs::LocalFileSystem local;
  return local;
}

std::optional<std::string> why_store_fails(const std::string& uri) {
  try {
    static_cast<void>(find_object(uri));
    return std::nullopt;
  } catch (const Error& error) {
    return std::string_view{error.what()}.starts_with(uri) ? error.what() : uri + ": " + error.what();
  }
}

}  // namespace

std::string absolute_path(const std::string& path) {
  if (path.empty()) throw InvalidArgument{"a path is empty"};
  const std::size_t mark = path.find("://");
  if (mark == std::string::npos) return std::filesystem::absolute(path);
  if (is_remote(path)) return normal_uri(path);
  if (path.starts_with("file://")) return must(file_system().PathFromUri(path), path);
  throw InvalidArgument{
      fmt::format("{}: the scheme {} is not supported; use s3://, or a local or mounted folder", path,
                  path.substr(0, mark + 3))};
}

PathKind kind_of_path(const std::string& path) {
  if (is_remote(path)) return kind_of_object(path);
  const arrow::fs::FileInfo info = must(file_system().GetFileInfo(path), path);
  if (info.type() == arrow::fs::FileType::NotFound) return PathKind::Missing;
  return info.IsFile() ? PathKind::File : (info.IsDirectory() ? PathKind::Folder : PathKind::Other);
}

std::vector<std::string> names_in_folder(const std::string& folder) {
  if (is_remote(folder)) return names_of_objects(folder);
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

void make_folder(const std::string& folder) {
  if (!is_remote(folder)) must(file_system().CreateDir(folder), folder);
}

void remove_folder(const std::string& folder) {
  if (!is_remote(folder)) {
    std::ignore = file_system().DeleteDir(folder);
    return;
  }
  try {
    if (kind_of_object(folder) == PathKind::Folder) remove_objects(folder);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): callers tidy up with this, also after a failure.
  }
}

void move_path(const std::string& from, const std::string& to) {
  if (is_remote(from) || is_remote(to))
    throw Unsupported{fmt::format("cannot move {} to {}: S3 has no rename", from, to)};
  must(file_system().Move(from, to), to);
}

bool is_visible(const std::string& path) {
  if (is_remote(path)) return !why_store_fails(path);
  const auto info = file_system().GetFileInfo(path);
  return info.ok() && (info->IsDirectory() || (info->IsFile() && file_system().OpenInputFile(path).ok()));
}

std::optional<std::string> first_unseen(const std::vector<std::string>& paths) {
  std::set<std::string> buckets;
  for (const std::string& path : paths) {
    if (!is_remote(path)) {
      if (!is_visible(path)) return path + "; every node needs it at the same path";
    } else if (buckets.insert(path.substr(0, path.find('/', path.find("//") + 2))).second) {
      if (auto why = why_store_fails(path)) return why;
    }
  }
  return std::nullopt;
}

std::shared_ptr<arrow::io::RandomAccessFile> open_input(const std::string& path) {
  if (is_remote(path)) return open_object(path);
  const PathKind kind = kind_of_path(path);
  if (kind == PathKind::Missing) throw NotFound{path + " does not exist, or is a link that leads nowhere"};
  if (kind == PathKind::Other) throw InvalidArgument{path + " is a pipe or a device, not a regular file"};
  return must(file_system().OpenInputFile(path), path);
}

std::string first_bytes(const std::string& path, std::int64_t most) {
  return must(open_input(path)->Read(most), path)->ToString();
}

std::string stamp_of_file(const std::string& path) {
  if (is_remote(path)) return stamp_of_object(path);
  const arrow::fs::FileInfo info = must(file_system().GetFileInfo(path), path);
  return fmt::format("{} bytes at {}", info.size(), info.mtime().time_since_epoch().count());
}

void remove_file(const std::string& path) {
  if (kind_of_path(path) != PathKind::File) return;
  if (is_remote(path)) {
    remove_objects(path);
  } else {
    must(file_system().DeleteFile(path), path);
  }
}

// Arrow has no call for this.
void sync_to_disk(const std::string& path) {
  if (is_remote(path)) return;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool synced = descriptor >= 0 && fsync(descriptor) == 0;
  if (descriptor >= 0) close(descriptor);
  if (!synced) throw_errno("cannot write " + path);
}

std::shared_ptr<arrow::io::OutputStream> create_file(const std::string& path) {
  if (is_remote(path)) return s3::start_upload(path);
  return must(file_system().OpenOutputStream(path), path);
}

void replace_file(const std::string& path, std::string_view content) {
  if (is_remote(path)) {
    ObjectWriter object{path};
    object.write(std::as_bytes(std::span{content}));
    object.commit();
    return;
  }
  const std::string draft = path + ".new";
  const auto file = create_file(draft);
  must(file->Write(content), path);
  must(file->Close(), path);
  sync_to_disk(draft);
  move_path(draft, path);
}

}  // namespace troupe::datasets
