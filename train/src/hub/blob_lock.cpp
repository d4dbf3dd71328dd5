#include "hub/blob_lock.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace troupe::train::hub {

BlobLock::Outcome BlobLock::try_lock() {
  release();
  descriptor_ = open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
  if (descriptor_ < 0) throw_errno("cannot open the lock " + file_.string());
  fchmod(descriptor_, 0664);  // For a cache that a group shares. Only the file's owner can do it.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK || errno == EINTR) return Outcome::Busy;
    if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP) return Outcome::NoLocksHere;
    throw_errno("cannot lock " + file_.string());
  }
  // Python may remove the file as it lets go, and a lock on a removed file keeps nobody out.
  struct stat locked{};
  struct stat named{};
  const bool same =
      fstat(descriptor_, &locked) == 0 && stat(file_.c_str(), &named) == 0 && locked.st_ino == named.st_ino;
  return same ? Outcome::Held : Outcome::Busy;
}

void BlobLock::release() {
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
}

}  // namespace troupe::train::hub
