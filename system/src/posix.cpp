#include "system/posix.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

namespace troupe::detail {
namespace {

char* checked_mapping(void* address, std::size_t size) {
  if (address == MAP_FAILED) throw_errno("cannot map " + std::to_string(size) + " bytes");
  return static_cast<char*>(address);
}

}  // namespace

Fd::Fd(int number) : number_{number} {
  if (number < 0 || number > STDERR_FILENO) return;
  if (const int moved = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); moved >= 0)
    close(std::exchange(number_, moved));
}

Fd::~Fd() {
  if (number_ >= 0) close(number_);
}

Fd Fd::checked(int number, std::string_view action) {
  if (number < 0) throw_errno(action);
  return Fd{number};
}

Mapping::Mapping(const Fd& file, std::size_t size, Access access)
    : data_{checked_mapping(mmap(nullptr, size, PROT_READ | (access == Access::ReadWrite ? PROT_WRITE : 0),
                                 MAP_SHARED, file.get(), 0),
                            size)},
      size_{size} {}

Mapping::Mapping(std::size_t size)
    : data_{checked_mapping(
          mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
          size)},
      size_{size} {}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

EventFd::EventFd() : event_{Fd::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot make an eventfd")} {}

void EventFd::notify() const { eventfd_write(event_.get(), 1); }

void EventFd::clear() const {
  eventfd_t ignored = 0;
  eventfd_read(event_.get(), &ignored);
}

Fd shared_memory(const char* label, std::size_t size) {
  Fd memory = Fd::checked(memfd_create(label, MFD_CLOEXEC), "cannot make shared memory");
  if (fchmod(memory.get(), S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(memory.get(), static_cast<off_t>(size)) != 0) {
    throw_errno("cannot make " + std::to_string(size) + " bytes of shared memory");
  }
  return memory;
}

Fd shared_memory_with(const char* label, std::string_view bytes) {
  Fd memory = shared_memory(label, 0);
  write_all(memory, bytes, std::string{"cannot write "} + label);
  lseek(memory.get(), 0, SEEK_SET);
  return memory;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Fd open_file(const std::string& path, Access access) {
  const int flags = (access == Access::ReadWrite ? O_RDWR : O_RDONLY) | O_CLOEXEC;
  const std::string action = "cannot open " + path;
  return Fd::checked(open(path.c_str(), flags), action);
}

std::string path_for_others(const Fd& file) {
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file.get());
}

bool await_readable(const Fd& file, std::chrono::steady_clock::time_point deadline) {
  using namespace std::chrono_literals;
  pollfd readable{.fd = file.get(), .events = POLLIN};
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    const auto step = std::clamp<std::chrono::milliseconds>(left, 0ms, 1h);
    if (poll(&readable, 1, static_cast<int>(step.count())) > 0) return true;
    if (step == 0ms) return false;
  }
}

void write_all(const Fd& file, std::string_view bytes, std::string_view action) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) throw_errno(action);
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

std::string read_all(const Fd& file, std::string_view action) {
  std::string bytes;
  std::array<char, 4096> chunk{};
  while (const ssize_t count = ::read(file.get(), chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) throw_errno(action);
    if (count > 0) bytes.append(chunk.data(), static_cast<std::size_t>(count));
  }
  return bytes;
}

}  // namespace troupe::detail
