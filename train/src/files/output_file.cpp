#include "files/output_file.hpp"

#include <troupe/datasets/object_store.hpp>
#include <troupe/runtime/error.hpp>

#include "files/remote_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace troupe::train {

void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) throw_errno("cannot create " + to.string());
  // Not every file system can sync a folder, and the rename has happened either way.
  const int folder = open(absolute(to).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

OutputFile::OutputFile(std::filesystem::path path, Mode mode) : path_{std::move(path)} {
  if (!in_object_store(path_)) {
    descriptor_ = open(path_.c_str(),
                       O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::Append ? O_APPEND : O_TRUNC), 0666);
    if (descriptor_ < 0) throw_errno("cannot write " + path_.string());
  } else if (mode == Mode::Append) {
    log_ = std::make_unique<RemoteLog>(path_);
  } else {
    object_ = std::make_unique<datasets::ObjectWriter>(path_);
  }
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void OutputFile::write(std::span<const std::byte> bytes) {
  if (object_) object_->write(bytes);
  if (log_) log_->append({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  if (descriptor_ < 0) return;
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_errno("cannot write " + path_.string());
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void OutputFile::sync() {
  share();
  if (descriptor_ >= 0 && fdatasync(descriptor_) != 0) throw_errno("cannot write " + path_.string());
}

void OutputFile::share() {
  if (object_) object_->commit();
  if (log_) log_->upload();
}

void write_atomically(const std::filesystem::path& path, std::string_view text) {
  const bool in_place = in_object_store(path);
  const std::filesystem::path partial = path.string() + (in_place ? "" : ".partial");
  OutputFile file{partial};
  file.write(text);
  file.sync();
  if (!in_place) rename_durably(partial, path);
}

void make_folder(const std::filesystem::path& path) {
  if (in_object_store(path)) return;
  std::error_code error;
  std::filesystem::create_directories(path, error);
  errno = error.value();
  if (error) throw_errno("cannot make the folder " + path.string());
}

PendingFolder::PendingFolder(const std::filesystem::path& destination) {
  const AlreadyExists taken{destination.string() + " already exists; remove it or name another folder"};
  if (in_object_store(destination)) {
    path_ = destination_ = full_path(destination);
    const std::optional<datasets::ObjectInfo> found = datasets::find_object(path_);
    if (found && (!found->is_folder || !entries_of_folder(path_).empty())) throw AlreadyExists{taken};
    return;
  }
  destination_ = weakly_canonical(absolute(destination));
  if (!destination_.has_filename()) destination_ = destination_.parent_path();
  if (exists(destination_) && !(is_directory(destination_) && is_empty(destination_)))
    throw AlreadyExists{taken};
  path_ = destination_.parent_path() / ("." + destination_.filename().string() + ".partial");
  remove_all(path_);
  make_folder(path_);
}

PendingFolder::~PendingFolder() {
  if (published_) return;
  try {
    remove_path(path_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first failure matters more.
  }
}

void PendingFolder::publish() {
  if (path_ != destination_) rename_durably(path_, destination_);
  published_ = true;
}

}  // namespace troupe::train
