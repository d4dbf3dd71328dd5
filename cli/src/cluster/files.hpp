#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "system/crypto.hpp"
#include "system/posix.hpp"

namespace troupe::cli {

using detail::sha256_hex;

using Path = std::filesystem::path;

/// An `Fd` for a file, pipe or process, with the calls that commands make most.
class Descriptor : public detail::Fd {
 public:
  using Fd::Fd;
  /// Opens a file that child processes do not inherit. A new one is for its owner alone by default.
  Descriptor(const Path& file, int flags, unsigned mode = 0600);

  /// Whether it can be read, or a process has ended, within this time.
  [[nodiscard]] bool ready_within(int milliseconds) const;
  /// Reads until the end, `most` bytes, or a pipe that does not block is empty.
  [[nodiscard]] std::string read(std::size_t most = SIZE_MAX) const;
  /// `what` names the destination in an error.
  void write(std::string_view bytes, std::string_view what) const;
};

struct Pipe {
  Descriptor reader;
  Descriptor writer;
};
[[nodiscard]] Pipe make_pipe();

[[nodiscard]] std::string read_file(const Path& file);
/// Readers see the old content or the new, also after a power cut. The mode is 0600.
void replace_file(const Path& file, std::string_view content);
/// Makes a folder for its owner alone in the temporary folder.
[[nodiscard]] Path make_temporary_folder(std::string_view prefix);
/// While the result lives, systemd-tmpfiles leaves the folder and its contents alone.
[[nodiscard]] Descriptor lock_against_cleaners(const Path& folder);

[[nodiscard]] std::string random_hex(std::size_t bytes);

}  // namespace troupe::cli
