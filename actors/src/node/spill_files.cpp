#include "node/spill_files.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

namespace troupe::detail {
namespace {

int create_spill_file(const std::string& path) {
  return open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

/// Removes the file if it fails.
void fill_spill_file(const Fd& file, const std::string& path, std::uint64_t size, const char* content,
                     const std::string& action) try {
  if (content != nullptr) {
    write_all(file, {content, size}, action);
  } else if (const int error = posix_fallocate(file.get(), 0, static_cast<off_t>(size)); error != 0) {
    errno = error;
    throw_errno(action);
  }
} catch (const Error&) {
  unlink(path.c_str());
  throw;
}

}  // namespace

SpillFiles::~SpillFiles() {
  for (std::size_t descriptor = 0; descriptor < numbers_.size(); ++descriptor) {
    if (numbers_[descriptor] != 0) close(static_cast<int>(descriptor));
  }
}

void SpillFiles::remove_folder() {
  const std::lock_guard lock{making_};
  folder_.remove();
}

std::string SpillFiles::make(std::uint64_t size, const char* content) {
  const std::uint64_t number = ++files_made_;
  std::string path = folder_.path() + "/" + std::to_string(number);
  std::string action;
  Fd file;
  for (int attempts_left = 3; !file; --attempts_left) {  // A cleaner may come between the two steps.
    const std::lock_guard lock{making_};
    folder_.restore();
    action = "cannot spill to " + folder_.name();
    const int made = create_spill_file(path);
    if (made >= 0 || errno != ENOENT || attempts_left == 1) file = Fd::checked(made, action);
  }
  fill_spill_file(file, path, size, content, action);
  if (held_ == max_held_) return path;

  const auto descriptor = static_cast<std::size_t>(file.get());
  numbers_.resize(std::max(numbers_.size(), descriptor + 1));
  path = path_for_others(file);
  numbers_[static_cast<std::size_t>(file.release())] = number;
  ++held_;
  return path;
}

void SpillFiles::remove(const std::string& file) {
  if (file.starts_with(folder_.path() + "/")) {  // It is not held open.
    unlink(file.c_str());
    return;
  }
  const std::size_t descriptor = std::strtoul(&file[file.rfind('/') + 1], nullptr, 10);
  const std::uint64_t number = std::exchange(numbers_.at(descriptor), 0);
  unlink((folder_.path() + "/" + std::to_string(number)).c_str());
  close(static_cast<int>(descriptor));
  --held_;
}

std::size_t spill_files_to_hold(bool in_host) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return in_host ? std::min<rlim_t>(limit.rlim_cur / 16, 256) : std::min<rlim_t>(limit.rlim_cur / 4, 65'536);
}

}  // namespace troupe::detail
