#include "files.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace troupe::cli {

Descriptor::Descriptor(const Path& file, int flags, unsigned mode)
    : Fd{open(file.c_str(), flags | O_CLOEXEC, mode)} {
  if (get() < 0) throw_errno("cannot open " + file.string());
}

bool Descriptor::ready_within(int milliseconds) const {
  return detail::await_readable(*this,
                                std::chrono::steady_clock::now() + std::chrono::milliseconds{milliseconds});
}

std::string Descriptor::read(std::size_t most) const {
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (bytes.size() < most) {
    const ssize_t count = ::read(get(), chunk.data(), std::min(chunk.size(), most - bytes.size()));
    if (count > 0) {
      bytes.append(chunk.data(), static_cast<std::size_t>(count));
    } else if (count == 0 || errno == EAGAIN) {
      break;
    } else if (errno != EINTR) {
      throw_errno("cannot read");
    }
  }
  return bytes;
}

void Descriptor::write(std::string_view bytes, std::string_view what) const {
  detail::write_all(*this, bytes, "cannot write " + std::string{what});
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  return {Descriptor{ends[0]}, Descriptor{ends[1]}};
}

std::string read_file(const Path& file) { return Descriptor{file, O_RDONLY}.read(); }

void replace_file(const Path& file, std::string_view content) {
  const Path draft = file.string() + ".draft-" + random_hex(4);
  try {
    const Descriptor output{draft, O_WRONLY | O_CREAT | O_EXCL};
    output.write(content, file.string());
    if (fdatasync(output.get()) != 0 || std::rename(draft.c_str(), file.c_str()) != 0) {
      throw_errno("cannot write " + file.string());
    }
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

Path make_temporary_folder(std::string_view prefix) {
  std::string name = std::filesystem::temp_directory_path() / (std::string{prefix} + "XXXXXX");
  if (mkdtemp(name.data()) == nullptr) throw_errno("cannot make " + name);
  return name;
}

Descriptor lock_against_cleaners(const Path& folder) {
  Descriptor lock{folder, O_RDONLY | O_DIRECTORY};
  flock(lock.get(), LOCK_SH | LOCK_NB);
  return lock;
}

std::string random_hex(std::size_t bytes) { return detail::to_hex(detail::random_bytes(bytes)); }

}  // namespace troupe::cli
