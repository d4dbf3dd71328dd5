#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "private_folder.hpp"

namespace troupe::detail {

/// The files in which a store keeps the blocks that its memory has no room for.
///
/// STORE-5 (nothing lost to a cleaner): up to `max_held` files are kept open and read through their
/// descriptors, so removing their names loses nothing. A folder that has gone is replaced for the next file.
class SpillFiles {
 public:
  SpillFiles(PrivateFolder& folder, std::size_t max_held) : folder_{folder}, max_held_{max_held} {}
  SpillFiles(const SpillFiles&) = delete;
  SpillFiles& operator=(const SpillFiles&) = delete;
  ~SpillFiles();

  /// Makes a file of `size` bytes, and returns a path by which this user's processes can open it. Without
  /// content, the space is still claimed now, so that writing through a mapping cannot fault.
  std::string make(std::uint64_t size, const char* content);
  /// Takes what `make` returned.
  void remove(const std::string& file);

  /// Removes the folder for good. Callable while the store's thread is still making files.
  void remove_folder();

 private:
  PrivateFolder& folder_;
  std::size_t max_held_;
  std::mutex making_;
  /// Indexed by descriptor: the file's number, or 0. For the store's thread alone.
  std::vector<std::uint64_t> numbers_;
  std::size_t held_ = 0;
  std::uint64_t files_made_ = 0;
};

/// How many spilled files a node keeps open: a quarter of the descriptors that it may have, up to 65,536.
/// A node that is a thread of its host takes a sixteenth, up to 256.
std::size_t spill_files_to_hold(bool in_host);

}  // namespace troupe::detail
