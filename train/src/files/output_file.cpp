#include "files/output_file.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace troupe::train {

void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) throw_errno("cannot create " + to.string());
  // Not every file system can sync a folder, and the rename has happened either way.
  const int folder = open(to.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

OutputFile::OutputFile(std::filesystem::path path, Mode mode)
    : path_{std::move(path)},
      descriptor_{open(path_.c_str(),
                       O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::Append ? O_APPEND : O_TRUNC), 0666)} {
  if (descriptor_ < 0) throw_errno("cannot write " + path_.string());
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_errno("cannot write " + path_.string());
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void OutputFile::sync() {
  if (fdatasync(descriptor_) != 0) throw_errno("cannot write " + path_.string());
}

void write_atomically(const std::filesystem::path& path, std::string_view text) {
  const std::filesystem::path partial = path.string() + ".partial";
  OutputFile file{partial};
  file.write(text);
  file.sync();
  rename_durably(partial, path);
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  errno = error.value();
  if (error) throw_errno("cannot make the folder " + path.string());
}

PendingFolder::PendingFolder(const std::filesystem::path& destination)
    : destination_{std::filesystem::weakly_canonical(std::filesystem::absolute(destination))} {
  if (!destination_.has_filename()) destination_ = destination_.parent_path();
  if (exists(destination_) && !(is_directory(destination_) && is_empty(destination_))) {
    throw AlreadyExists{destination.string() + " already exists; remove it or name another folder"};
  }
  path_ = destination_.parent_path() / ("." + destination_.filename().string() + ".partial");
  remove_all(path_);
  make_folder(path_);
}

PendingFolder::~PendingFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

void PendingFolder::publish() { rename_durably(path_, destination_); }

}  // namespace troupe::train
