// ThreadSanitizer knows memory by its address, and each side of a ring, the store or a collective maps the
// shared file for itself. So that it sees them as one, the linker sends this program's mappings here, where
// all those of one writable file get the same address.

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <mutex>
#include <vector>

namespace {

struct SharedMapping {
  dev_t device = 0;
  ino_t inode = 0;
  std::size_t size = 0;
  void* address = nullptr;
  int users = 1;
};

std::mutex mappings_mutex;
std::vector<SharedMapping> mappings;

}  // namespace

// NOLINTBEGIN(*-identifier-naming): the linker's names.
extern "C" {

void* __real_mmap(void* wanted, std::size_t size, int protection, int flags, int descriptor, off_t offset);
int __real_munmap(void* address, std::size_t size);

void* __wrap_mmap(void* wanted, std::size_t size, int protection, int flags, int descriptor, off_t offset) {
  struct stat file{};
  if ((flags & MAP_SHARED) == 0 || offset != 0 || fstat(descriptor, &file) != 0) {
    return __real_mmap(wanted, size, protection, flags, descriptor, offset);
  }
  const std::lock_guard lock{mappings_mutex};
  for (SharedMapping& mapping : mappings) {
    if (mapping.device != file.st_dev || mapping.inode != file.st_ino || mapping.size != size) continue;
    ++mapping.users;
    return mapping.address;
  }
  void* address = __real_mmap(wanted, size, protection, flags, descriptor, offset);
  if (address != MAP_FAILED && (protection & PROT_WRITE) != 0)
    mappings.push_back({file.st_dev, file.st_ino, size, address});
  return address;
}

int __wrap_munmap(void* address, std::size_t size) {
  const std::lock_guard lock{mappings_mutex};
  if (const auto mapping = std::ranges::find(mappings, address, &SharedMapping::address);
      mapping != mappings.end()) {
    if (--mapping->users > 0) return 0;
    mappings.erase(mapping);
  }
  return __real_munmap(address, size);
}
}
// NOLINTEND(*-identifier-naming)
