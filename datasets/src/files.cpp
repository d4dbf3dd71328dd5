#include <troupe/datasets/files.hpp>
#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>

namespace troupe::datasets {
namespace {

namespace fs = std::filesystem;

void add_files_below(const fs::path& path, std::vector<std::string>& files) {
  if (!fs::is_directory(path)) {
    files.push_back(path);
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator{path}) {
    if (!entry.path().filename().string().starts_with('.')) add_files_below(entry.path(), files);
  }
}

/// Folders that exist are taken literally, even if their names hold `[` or `*`.
std::string glob_pattern(const fs::path& entry) {
  fs::path folder = entry.parent_path();
  while (folder.has_relative_path() && !fs::is_directory(folder)) folder = folder.parent_path();
  std::string pattern;
  for (const char letter : folder.string()) {
    if (std::string_view{"*?[\\"}.find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern + entry.string().substr(folder.string().size());
}

void add_files_of(const std::string& entry, std::vector<std::string>& files) {
  if (entry.find("://") != std::string::npos)
    throw InvalidArgument{entry + " is a URL; only local files can be read"};
  const std::size_t before = files.size();
  if (fs::exists(entry)) {
    add_files_below(entry, files);
    if (files.size() == before) throw NotFound{"the folder " + entry + " holds no files"};
    return;
  }
  if (entry.find_first_of("*?[") == std::string::npos) throw NotFound{entry + " does not exist"};
  glob_t matches{};
  const std::unique_ptr<glob_t, decltype(&globfree)> cleanup{&matches, &globfree};
  if (glob(glob_pattern(entry).c_str(), GLOB_NOSORT, nullptr, &matches) == 0) {
    for (const char* match : std::span{matches.gl_pathv, matches.gl_pathc}) add_files_below(match, files);
  }
  if (files.size() == before) throw NotFound{"no file matches " + entry};
}

}  // namespace

std::vector<std::string> list_files(const std::vector<std::string>& entries) {
  std::vector<std::string> files;
  try {
    for (const std::string& entry : entries) add_files_of(entry, files);
  } catch (const fs::filesystem_error& error) {
    throw IoError{"cannot read " + error.path1().string() + ": " + error.code().message()};
  }
  std::ranges::sort(files);
  return files;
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
